#include "algorithms/solvers/scales.h"

namespace burnish {

QuantParams fit_min_max(Backend& backend, const Tensor& weight, const Scheme& scheme,
                        std::optional<Range> whole) {
  if (scheme.spans_rows() && !whole) whole = backend.range(weight);
  const auto format = ScaleFormat::for_weight(scheme.grid, whole.value_or(Range()), weight.dtype());
  if (scheme.strategy != Strategy::kTensor)
    return ops::min_max_params(backend, weight, format, scheme.group_shape());
  return ops::params_from_ranges(backend, range_as_tensor(*whole, weight.dtype()), format,
                                 scheme.group_shape());
}

// vLLM keeps one global scale for a fused layer, and does not rescale the layers that had another.
// It also keeps one FP8 scale, and requantizes the layers that had another.
std::vector<Range> share_ranges(std::vector<Range> ranges, const Scheme& scheme,
                                bool shares_fp8_scale) {
  const bool has_fp8_scale = scheme.grid.floating && scheme.strategy == Strategy::kTensor;
  if (!scheme.has_global_scale() && !(shares_fp8_scale && has_fp8_scale)) return ranges;
  Range whole;
  for (const Range range : ranges) whole += range;
  ranges.assign(ranges.size(), whole);
  return ranges;
}

std::vector<QuantParams> fit_scales(Backend& backend, const std::vector<Tensor>& weights,
                                    const Scheme& scheme, const Observer& observer,
                                    std::span<const float> importance, bool shares_fp8_scale) {
  std::vector<Tensor> found;
  std::vector<Range> wholes;
  for (const Tensor& weight : weights) {
    found.push_back(observer.search
                        ? ops::search_ranges(backend, weight, scheme.grid, scheme.group_shape(),
                                             *observer.search, importance)
                        : weight);
    wholes.push_back(scheme.spans_rows() ? backend.range(found.back()) : Range());
  }
  wholes = share_ranges(wholes, scheme, shares_fp8_scale);
  std::vector<QuantParams> result;
  for (size_t i = 0; i < weights.size(); ++i) {
    const auto format = ScaleFormat::for_weight(scheme.grid, wholes[i], weights[i].dtype());
    result.push_back(observer.search
                         ? ops::params_from_ranges(backend, found[i], format, scheme.group_shape())
                         : fit_min_max(backend, weights[i], scheme, wholes[i]));
  }
  return result;
}

}  // namespace burnish
