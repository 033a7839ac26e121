#pragma once

#include "runtimes/expert_layout.h"

namespace burnish {

/// Lists the index's `sets`, and then its `others`.
std::vector<std::span<const LinearLayer>> all_sets(const LayerIndex& layer_index);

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
    return method == kCompressedTensorsDialect.method;
  }

  const Source& source;
  const LayerIndex& layer_index;
  /// The quantized layers, in sets that share an input.
  std::vector<std::vector<QuantizedLayer>> sets;
  bool has_several_encodings = false;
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
};

}  // namespace burnish
