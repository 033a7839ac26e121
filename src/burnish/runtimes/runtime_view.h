#pragma once

#include "runtimes/expert_layout.h"

namespace burnish {

/// What a runtime finds in a checkpoint. That may be stored or only planned, so that one set of
/// rules judges both. The source and the survey must outlive it.
struct RuntimeView {
  /// The source as it is.
  RuntimeView(const Source& source, const LayerIndex& layer_index);
  /// A checkpoint that is to be written from the source, with that config and those layers.
  RuntimeView(const Source& source, const LayerIndex& layer_index, Json config,
              std::map<std::string, QuantizedLayer> layers);

  /// By the module's name in the checkpoint. Null if it is dense.
  [[nodiscard]] const Encoding* encoding_of(const std::string& module) const;
  [[nodiscard]] bool is_compressed_tensors() const {
    return method == compressed_tensors_dialect().method;
  }

  [[nodiscard]] bool has_several_encodings() const { return has_several_encodings_; }
  /// Whether transformers decodes the weights as it loads them; see runtimes/dequantizing.h.
  [[nodiscard]] bool dequantizes() const;

  const Source& source;
  const LayerIndex& layer_index;
  /// The quantized layers, in the sets that a runtime fuses.
  std::vector<std::vector<QuantizedLayer>> sets;
  std::optional<AttentionScheme> attention;
  bool rotates = false;  // As it runs.
  Json config;
  Json section;        // The `quantization_config`. It may be null.
  std::string method;  // Its dialect.
  ExpertLayouts dense_experts;
  bool joined_experts = false;

 private:
  void add_layers(std::map<std::string, QuantizedLayer> layers);

  std::map<std::string, Encoding> encodings_;
  bool has_several_encodings_ = false;
};

/// Something that a runtime refuses, misreads or runs badly, or that is not known of it.
/// docs/runtimes.md has the evidence.
struct Limit {
  // The topics that other code acts on.
  static constexpr std::string_view kShare = "share";  // A rank's part does not fit a kernel.
  static constexpr std::string_view kFused = "fused";
  static constexpr std::string_view kGuard = "guard";
  static constexpr std::string_view kLists = "lists";
  static constexpr std::string_view kPadded = "padded";
  static constexpr std::string_view kScattered = "scattered";
  static constexpr std::string_view kShorthand = "shorthand";
  static constexpr std::string_view kSource = "source";  // The dense model fails too.
  static constexpr std::string_view kSparse = "sparsity";
  static constexpr std::string_view kUnpacked = "unpacked";
  static constexpr std::string_view kUsage = "usage";  // What a user must do to run the model.

  RuntimeId runtime;
  LoadOutcome outcome;     // kLoads if the runtime is only slow, or its results differ a little.
  std::string_view topic;  // The same for all layers that have the same trouble.
  std::string subject;
  std::string message;
  bool convertible = false;  // It goes away if the same weights are written as compressed-tensors.
};

/// "vLLM refuses", "transformers misreads" or "It is unknown whether vLLM loads".
std::string what_it_does(RuntimeId runtime, LoadOutcome outcome);

}  // namespace burnish
