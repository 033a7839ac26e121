#include "model/sublayers/hyper_connections.h"

#include "model/parameters.h"

namespace burnish {
namespace {

Tensor rms_norm(ComputeContext compute, int64_t width, float epsilon, const Tensor& x) {
  return ops::normalize(compute, NormKind::kRms, epsilon, x, ops::ones(compute.backend, {1, width}),
                        {});
}

Tensor sigmoid(ComputeContext compute, const Tensor& x) {
  return ops::activate(compute, Activation::kSigmoid, x, {});
}

Tensor mean_of_streams(ComputeContext compute, int64_t streams, const Tensor& x) {
  return ops::sum_runs(compute, x.columns() / streams, x, 1 / static_cast<float>(streams));
}

// Makes each token's matrix nearly doubly stochastic, by normalising its rows and columns in turn.
Tensor sinkhorn(ComputeContext compute, const MhcSpec& spec, const Tensor& logits) {
  const int64_t size = spec.streams;
  const Shape as_rows = {logits.rows() * size, size};
  Tensor x = ops::contiguous(compute, logits).reshape(as_rows);
  for (int64_t i = 0; i < spec.sinkhorn_iterations; ++i) {
    x = i == 0 ? ops::shift(compute, ops::softmax_across_runs(compute, 1, x), spec.epsilon)
               : ops::divide_by_sum_of_runs(compute, 1, x.reshape(as_rows), spec.epsilon);
    x = ops::divide_by_sum_of_runs(compute, size, x.reshape({logits.rows(), size * size}),
                                   spec.epsilon);
  }
  return x;
}

// Returns the part of a StreamMix that each output of the projection belongs to.
std::vector<int32_t> part_indices(const MhcSpec& spec) {
  std::vector<int32_t> indices;
  for (int32_t part = 0; part < spec.parts; ++part)
    indices.insert(indices.end(), part < 2 ? spec.streams : spec.streams * spec.streams, part);
  return indices;
}

}  // namespace

std::vector<TensorInfo> MhcSpec::tensors() const {
  const int64_t outputs = std::ssize(part_indices(*this));
  return {{prefix + "fn", DType::kF32, {outputs, streams * width}},
          {prefix + "base", DType::kF32, {outputs}},
          {prefix + "scale", DType::kF32, {parts}}};
}

StreamMixer MhcSpec::load(Backend& backend, const Parameters& parameters) const {
  return [spec = *this, projection = parameters.tensor(backend, prefix + "fn"),
          bias = parameters.tensor(backend, prefix + "base"),
          scales = parameters.tensor(backend, prefix + "scale").reshape({parts, 1})](
             ComputeContext compute, const Tensor& x) {
    const Tensor normalized = rms_norm(compute, x.columns(), spec.norm_epsilon, x);
    const Tensor factors =
        ops::gather_rows(compute, scales, part_indices(spec)).reshape({1, bias.columns()});
    const Tensor logits =
        ops::convolve(compute, ops::linear(compute, normalized, projection, {}), factors, bias);
    const int64_t count = spec.streams;
    const Tensor input_weights =
        ops::shift(compute, sigmoid(compute, logits.slice_columns(0, count)), spec.epsilon);
    StreamMix mix{ops::mix_runs(compute, spec.width, input_weights, x)};
    if (spec.parts == kInput) return mix;
    const Tensor gates = sigmoid(compute, logits.slice_columns(count, 2 * count));
    mix.output_weights =
        ops::shift(compute, ops::scale(compute, gates, spec.output_range), spec.output_floor);
    if (spec.parts == kAll)
      mix.stream_weights = sinkhorn(compute, spec, logits.slice_columns(2 * count, bias.columns()));
    return mix;
  };
}

std::vector<LinearSpec> GatedResidualSpec::linears() const {
  std::vector<LinearSpec> layers = {{module + "input_mix_weight_down", streams * width, rank},
                                    {module + "input_mix_weight_up", rank, streams * width}};
  if (has_output) layers.push_back({module + "block_inject_weight", streams * width, streams});
  return layers;
}

StreamMixer GatedResidualSpec::load(Backend& backend, const Parameters& parameters) const {
  const auto load_layer = [&](const LinearSpec& layer) {
    return parameters.linear(backend, layer);
  };
  return [spec = *this, layers = map_to_vector(linears(), load_layer),
          gain = parameters.tensor(backend, tensors()[0].name)](ComputeContext compute,
                                                                const Tensor& x) {
    const Tensor normalized = normalize_streams(compute, spec.width, spec.norm_epsilon, x, gain);
    const auto project = [&](const Linear& layer) {
      return ops::scale(compute, layer(compute, normalized), 1 / static_cast<float>(spec.streams));
    };
    const Tensor gates =
        layers[1](compute, ops::activate(compute, Activation::kSilu, project(layers[0]), {}));
    StreamMix mix{mean_of_streams(compute, spec.streams,
                                  ops::activate(compute, Activation::kSigmoid, gates, normalized))};
    if (spec.has_output)
      mix.output_weights = ops::scale(compute, sigmoid(compute, project(layers[2])), 2);
    return mix;
  };
}

StreamMixer StreamMeanSpec::load(Backend& /*backend*/, const Parameters& /*parameters*/) const {
  return [count = streams](ComputeContext compute, const Tensor& x) {
    return StreamMix{mean_of_streams(compute, count, x)};
  };
}

Tensor normalize_streams(ComputeContext compute, int64_t width, float epsilon, const Tensor& x,
                         const Tensor& weight) {
  return ops::convolve(compute, rms_norm(compute, width, epsilon, x),
                       ops::shift(compute, weight, 1), {});
}

}  // namespace burnish
