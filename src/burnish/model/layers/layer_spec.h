#pragma once

// Descriptions of the linear layers and norms that sublayers are built from.

#include <optional>
#include <string>
#include <vector>

#include "quant/weights/shards.h"

namespace burnish {

/// Returns the values of the candidates that are set, in order.
template <typename T>
std::vector<T> present(std::initializer_list<std::optional<T>> candidates) {
  std::vector<T> result;
  for (const std::optional<T>& candidate : candidates) {
    if (candidate) result.push_back(*candidate);
  }
  return result;
}

struct LinearSpec {
  std::string name;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool bias = false;
  bool transposed = false;  // The dense weight is stored [in, out], as by transformers' Conv1D.
  Cut cut;                  // This rank's shard under tensor parallelism.
};

inline int64_t weight_count(const std::vector<LinearSpec>& layers) {
  return sum_over(layers, [](const LinearSpec& layer) { return layer.inputs * layer.outputs; });
}

/// Returns the name of the module that holds `layer`, such as "model.layers.0.self_attn".
inline std::string parent_module(const LinearSpec& layer) {
  return layer.name.substr(0, layer.name.rfind('.'));
}

struct NormSpec {
  std::string name;
  NormKind kind = NormKind::kRms;
  int64_t width = 0;
  float epsilon = 0;
  bool bias = false;
  bool adds_one = false;  // The norm multiplies by 1 + weight, as in Gemma.

  /// A norm without a name has no weights.
  [[nodiscard]] bool has_weights() const { return !name.empty(); }
};

/// Selects output channels of one layer in a list, such as the keys of a fused QKV projection.
/// They are `count` runs of `run` channels, which begin at `start` and lie `period` apart. If there
/// are several runs, the layer has exactly `count * period` outputs.
struct Columns {
  size_t linear = 0;  // The layer's index in the list.
  int64_t start = 0;
  int64_t run = 0;
  int64_t count = 1;
  int64_t period = 0;

  [[nodiscard]] int64_t width() const { return run * count; }
  /// Returns where `part`, a range within [0, width()), lies among the layer's outputs.
  [[nodiscard]] Intervals locate(Interval part) const;
  /// Splits the selection into `units` equal parts, such as heads, and appends the parts in `own`
  /// to this rank's shard of the layer. The selection then refers to the shard's outputs.
  void shard(std::vector<LinearSpec>& layers, Interval own, int64_t units);
};

}  // namespace burnish
