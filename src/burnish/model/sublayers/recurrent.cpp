#include "model/sublayers/recurrent.h"

namespace burnish {

ParameterView::ParameterView(Backend& backend, const Parameters& parameters,
                             const std::vector<std::string>& names, std::vector<int32_t> indices,
                             int64_t rows)
    : indices_(std::move(indices)), rows_(rows) {
  for (const std::string& name : names) {
    const Tensor values = parameters.tensor(backend, name);
    sources_.push_back(values.reshape({element_count(values.shape()), 1}));
  }
  if (!parameters.held().empty()) return;
  fixed_ = (*this)(backend);
  sources_.clear();
  indices_ = {};
}

Tensor ParameterView::operator()(ComputeContext compute) const {
  if (sources_.empty()) return fixed_;
  return ops::gather_rows(compute, ops::join_rows(compute, sources_), indices_)
      .reshape({rows_, std::ssize(indices_) / rows_});
}

std::vector<int32_t> repeated(const Intervals& runs, int64_t times) {
  std::vector<int32_t> indices;
  for (const int32_t index : indices_in(runs)) indices.insert(indices.end(), times, index);
  return indices;
}

void ConvolutionSpec::outline(Outline& outline) const {
  const int64_t width = channels.back().end / std::ssize(modules);
  for (const std::string& module : modules) {
    outline.add_tensor(module + ".weight", {width, 1, kernel_size});
    if (bias) outline.add_tensor(module + ".bias", {width});
  }
}

Convolution::Convolution(Backend& backend, const Parameters& parameters, std::string name,
                         const ConvolutionSpec& spec)
    : name_(std::move(name)) {
  const auto names = [&](const char* suffix) {
    return map_to_vector(spec.modules, [&](const std::string& module) { return module + suffix; });
  };
  const std::vector<int32_t> channels = indices_in(spec.channels);
  std::vector<int32_t> by_tap;
  const int64_t length = (spec.kernel_size - 1) * spec.dilation + 1;
  for (int64_t tap = 0; tap < length; ++tap) {
    for (const int32_t channel : channels)
      by_tap.push_back(static_cast<int32_t>(channel * spec.kernel_size + tap / spec.dilation));
    if (spec.dilation > 1) tap_mask_.push_back(tap % spec.dilation == 0 ? 1 : 0);
  }
  taps_ = {backend, parameters, names(".weight"), by_tap, length};
  if (spec.bias) bias_ = {backend, parameters, names(".bias"), channels};
}

Tensor Convolution::operator()(const BlockContext& context, const Tensor& x) const {
  const ComputeContext& compute = context.compute;
  Tensor taps = taps_(compute);
  if (!tap_mask_.empty()) taps = ops::scale(compute, taps, tap_mask_, {});
  const Tensor bias = bias_(compute);
  std::vector<Tensor> parts;
  for (const auto& [segment, rows] : context.batch.segment_rows()) {
    const Tensor recent = segment.position == 0 ? ops::zeros(compute.backend, DType::kF32,
                                                             {taps.rows() - 1, x.columns()})
                                                : segment.cache->state(name_).convolution;
    const Tensor all = ops::join_rows(compute, {recent, x.slice_rows(rows.begin, rows.end)});
    if (segment.cache != nullptr)
      segment.cache->state(name_).convolution =
          ops::copy(compute, all.slice_rows(rows.size(), all.rows()));
    parts.push_back(ops::convolve(compute, all, taps, bias));
  }
  return ops::activate(compute, Activation::kSilu,
                       parts.size() > 1 ? ops::join_rows(compute, parts) : parts[0], {});
}

Tensor run_recurrence(const BlockContext& context, const std::string& name,
                      const RecurrenceShape& shape, const ops::RecurrenceInputs& inputs) {
  std::vector<ops::RecurrenceSpan> spans;
  for (const Segment& segment : context.batch.segments) {
    Tensor uncached;
    Tensor& state = segment.cache != nullptr ? segment.cache->state(name).recurrent : uncached;
    if (segment.position == 0) state = ops::initial_state(context.compute.backend, shape);
    spans.push_back({std::ssize(segment.ids), state});
  }
  return ops::recurrence(context.compute, shape, inputs, spans);
}

Tensor time_steps(ComputeContext compute, const Tensor& x, const Tensor& bias) {
  const Tensor shifted =
      ops::convolve(compute, x, ops::ones(compute.backend, {1, x.columns()}), bias);
  return ops::activate(compute, Activation::kSoftplus, shifted, {});
}

Tensor log_decays(ComputeContext compute, const Tensor& steps, const Tensor& a_log) {
  const Tensor rates = ops::activate(compute, Activation::kExp, a_log, {});
  return ops::convolve(compute, steps, ops::scale(compute, rates, -1), {});
}

// The backward pass repeats queries and keys for each value head, and has several such tensors.
SublayerCost recurrent_cost(const RecurrenceShape& shape) {
  const int64_t state = shape.value_heads * shape.key_dim * shape.value_dim;
  const int64_t channels =
      2 * shape.key_heads * shape.key_dim + shape.value_heads * shape.value_dim;
  return {.prefill_keys = state,
          .decode_keys = state,
          .cache_floats = state,
          .activation_floats = 6 * channels,
          .training_floats = 10 * channels + 10 * shape.value_heads * shape.key_dim};
}

}  // namespace burnish
