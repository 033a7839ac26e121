#pragma once

#include "runtimes/expert_layout.h"

namespace burnish {

/// A checkpoint as a runtime sees it. The checkpoint may be stored or only planned, so that one set
/// of rules judges both. `source` and `layer_index` must outlive the view.
struct RuntimeView {
  /// Views the source as it is stored.
  RuntimeView(const Source& source, const LayerIndex& layer_index);
  /// Views a checkpoint that will be written from the source, with `config` and the quantized
  /// `layers`.
  RuntimeView(const Source& source, const LayerIndex& layer_index, Json config,
              std::map<std::string, QuantizedLayer> layers);

  /// Looks up a module by its name in the checkpoint. Returns null if it is dense.
  [[nodiscard]] const Encoding* encoding_of(const std::string& module) const;
  [[nodiscard]] bool is_compressed_tensors() const {
    return method == compressed_tensors_dialect().method;
  }

  [[nodiscard]] bool has_several_encodings() const { return has_several_encodings_; }
  /// Whether transformers dequantizes the weights as it loads them; see runtimes/dequantizing.h.
  [[nodiscard]] bool dequantizes() const;

  const Source& source;
  const LayerIndex& layer_index;
  /// The quantized layers, in the sets that a runtime fuses.
  std::vector<std::vector<QuantizedLayer>> sets;
  std::optional<AttentionScheme> attention;
  bool rotates = false;  // Whether the model has online rotations, which run at inference time.
  Json config;
  Json section;        // The `quantization_config`. It may be null.
  std::string method;  // The section's `quant_method`.
  ExpertLayouts dense_experts;
  bool joined_experts = false;

 private:
  void add_layers(std::map<std::string, QuantizedLayer> layers);

  std::map<std::string, Encoding> encodings_;
  bool has_several_encodings_ = false;
};

/// Something in a checkpoint that a runtime refuses, misreads or runs badly, or that has not been
/// tested. docs/runtimes.md has the evidence.
struct Limit {
  // The topics that other code acts on.
  static constexpr std::string_view kShare = "share";  // A rank's shard does not fit a kernel.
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
  std::string_view topic;  // Shared by all layers that have the same problem.
  std::string subject;
  std::string message;
  /// Whether converting the same weights to compressed-tensors removes the limit.
  bool convertible = false;
};

/// Returns the start of a message: "vLLM refuses", "transformers misreads" or "It is unknown
/// whether vLLM loads".
std::string what_it_does(RuntimeId runtime, LoadOutcome outcome);

}  // namespace burnish
