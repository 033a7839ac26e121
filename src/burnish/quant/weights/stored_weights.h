#pragma once

#include <map>
#include <set>

#include "quant/configs/dialect.h"

namespace burnish {

/// A tensor as it is, or as it would be if it were not quantized.
struct StoredWeight : TensorInfo {
  /// If it is quantized. The shape then ends in [out, in], although that of a dense stack of
  /// experts would end in [in, out].
  std::optional<QuantizedLayer> layer;

  [[nodiscard]] int64_t columns() const { return shape.back(); }
  [[nodiscard]] int64_t rows() const { return element_count(shape) / columns(); }
};

/// A checkpoint in which each quantized layer's tensors stand as one weight, whichever tool wrote
/// them. It needs no knowledge of the architecture. Thread-safe.
class StoredWeights {
 public:
  /// It is a flaw unless the config accounts for all that is quantized, so that codes are never
  /// taken for weights. Throws InputError if the config or a bitmask cannot be read at all, and
  /// UnsupportedFormat for a layout that has no reader.
  explicit StoredWeights(Checkpoint checkpoint, Flaws flaws = {});

  /// From now on, a tensor's bytes are those that `reader` gives.
  void amend(const std::string& tensor, Checkpoint::Reader reader);

  /// Also for those who hold these weights to a model's description.
  [[nodiscard]] const Flaws& flaws() const { return flaws_; }
  /// Whether a quantized layer is left out, for a flaw that has been reported.
  [[nodiscard]] bool is_broken(const std::string& module) const { return broken_.contains(module); }

  [[nodiscard]] const Checkpoint& checkpoint() const { return checkpoint_; }
  [[nodiscard]] const QuantizationConfig& quantization() const { return quantization_; }

  /// By name.
  [[nodiscard]] const std::map<std::string, StoredWeight>& all() const { return weights_; }
  /// Null if there is none.
  [[nodiscard]] const StoredWeight* find(const std::string& name) const;
  /// The weights that are quantized.
  [[nodiscard]] const std::vector<const StoredWeight*>& quantized() const { return quantized_; }
  /// How many tensors have a bitmask format. `checkpoint` shows them dense.
  [[nodiscard]] int64_t sparse_tensors() const { return sparse_tensors_; }
  /// Whether its files have the layout of quant/weights/joined_experts.h. `checkpoint` does not
  /// show it.
  [[nodiscard]] bool has_joined_experts() const { return joined_experts_; }
  /// The scales of a quantized KV cache, each with the name that compressed-tensors gives it. They
  /// are not among the weights.
  [[nodiscard]] const std::map<std::string, std::string>& cache_scales() const {
    return cache_scales_;
  }

  /// Rows [begin, end), counted through all but the last axis. Throws InputError for a NaN or an
  /// infinity. For a quantized weight, `begin` must suit `slab_unit`.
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
