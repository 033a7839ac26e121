#pragma once

#include <map>
#include <set>

#include "quant/configs/dialect.h"

namespace burnish {

/// A checkpoint's tensor. For a quantized layer, it describes the weight as if it were dequantized.
struct StoredWeight : TensorInfo {
  /// This is set if the weight is quantized. The shape then ends in [out, in], even for stacked
  /// experts, whose dense form would end in [in, out].
  std::optional<QuantizedLayer> layer;

  [[nodiscard]] int64_t columns() const { return shape.back(); }
  [[nodiscard]] int64_t rows() const { return element_count(shape) / columns(); }
};

/// A view of a checkpoint in which the tensors of each quantized layer appear as one weight,
/// whichever tool wrote them. It needs no knowledge of the architecture. Thread-safe.
class StoredWeights {
 public:
  /// Reports a flaw for any quantized tensor that the config does not describe, so that codes are
  /// never mistaken for weights. Throws InputError if the config or a bitmask cannot be read at
  /// all, and UnsupportedFormat for a layout that has no reader.
  explicit StoredWeights(Checkpoint checkpoint, Flaws flaws = {});

  /// Makes later reads of `tensor` return the bytes from `reader`.
  void amend(const std::string& tensor, Checkpoint::Reader reader);

  /// Code that checks these weights against a model's architecture reports its flaws here too.
  [[nodiscard]] const Flaws& flaws() const { return flaws_; }
  /// Whether a quantized layer is left out because of a flaw that has been reported.
  [[nodiscard]] bool is_broken(const std::string& module) const { return broken_.contains(module); }

  [[nodiscard]] const Checkpoint& checkpoint() const { return checkpoint_; }
  [[nodiscard]] const QuantizationConfig& quantization() const { return quantization_; }

  /// All weights, by name.
  [[nodiscard]] const std::map<std::string, StoredWeight>& all() const { return weights_; }
  /// Returns null if there is no such weight.
  [[nodiscard]] const StoredWeight* find(const std::string& name) const;
  /// The weights that are quantized.
  [[nodiscard]] const std::vector<const StoredWeight*>& quantized() const { return quantized_; }
  /// The number of tensors that are stored in a bitmask format. `checkpoint()` presents them as
  /// dense.
  [[nodiscard]] int64_t sparse_tensors() const { return sparse_tensors_; }
  /// Whether the files have the layout of quant/weights/joined_experts.h. `checkpoint()` presents
  /// the experts as separate layers.
  [[nodiscard]] bool has_joined_experts() const { return joined_experts_; }
  /// Maps the stored name of each KV cache scale to the name that compressed-tensors gives it.
  /// These tensors are not in `all()`.
  [[nodiscard]] const std::map<std::string, std::string>& cache_scales() const {
    return cache_scales_;
  }

  /// Reads rows [begin, end), with all axes but the last flattened into rows. Throws InputError for
  /// a NaN or an infinity. For a quantized weight, `begin` must be a multiple of `slab_unit`.
  Weight read_rows(Backend& backend, const StoredWeight& weight, int64_t begin, int64_t end) const;

 private:
  [[nodiscard]] std::optional<Encoding> encoding_of(const std::string& module) const;
  void add_layer(const std::string& module);
  void add_layers_without_markers(const std::vector<TensorInfo>& tensors);
  void add_tensor(const TensorInfo& tensor);

  Checkpoint checkpoint_;
  Flaws flaws_;
  QuantizationConfig quantization_;
  int64_t sparse_tensors_;
  bool joined_experts_ = false;
  std::map<std::string, StoredWeight> weights_;
  std::vector<const StoredWeight*> quantized_;
  std::map<std::string, std::string> cache_scales_;
  std::set<std::string> broken_;
};

}  // namespace burnish
