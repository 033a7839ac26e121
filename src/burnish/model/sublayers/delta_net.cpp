#include "model/sublayers/delta_net.h"

namespace burnish {
namespace {

// Computes the input of the output layer from the projections' outputs.
class DeltaNet {
 public:
  DeltaNet(Backend& backend, const Parameters& parameters, const DeltaNetSpec& spec)
      : spec_(spec),
        convolution_(backend, parameters, spec.name(), spec.convolution),
        norm_(parameters.norm(backend, spec.norm)),
        a_log_(backend, parameters, {spec.a_log.name},
               repeated({spec.heads}, spec.shape.decays_per_head())),
        dt_bias_(backend, parameters, {spec.dt_bias},
                 indices_in({spec.heads.times(spec.shape.decays_per_head())})) {}

  Tensor operator()(const BlockContext& context, SublayerState& state) const {
    const ComputeContext& compute = context.compute;
    const std::vector<Tensor> outputs = state.take(spec_.projections.size());
    const auto own = [&](const Columns& columns) { return pick(compute, outputs, columns); };
    const Tensor mixed = convolution_(
        context,
        ops::join_columns(compute, {own(spec_.queries), own(spec_.keys), own(spec_.values)}));
    const int64_t width = spec_.keys.width();
    const Tensor result = run_recurrence(
        context, spec_.name(), spec_.shape,
        {scale_to_length(compute, mixed.slice_columns(0, width),
                         1 / std::sqrt(static_cast<float>(spec_.shape.key_dim))),
         scale_to_length(compute, mixed.slice_columns(width, 2 * width), 1),
         mixed.slice_columns(2 * width, mixed.columns()), log_decays_of(compute, own(spec_.decays)),
         ops::activate(compute, Activation::kSigmoid, own(spec_.betas), {})});
    return ops::activate(compute, spec_.gate_activation, own(spec_.gates), norm_(compute, result));
  }

 private:
  [[nodiscard]] Tensor log_decays_of(ComputeContext compute, const Tensor& x) const {
    const Tensor bias = dt_bias_(compute);
    if (!spec_.min_log_decay)
      return log_decays(compute, time_steps(compute, x, bias), a_log_(compute));
    const Tensor rates = ops::activate(compute, Activation::kExp, a_log_(compute), {});
    const Tensor logits = ops::convolve(compute, x, rates, ops::multiply(compute, rates, bias));
    return ops::scale(compute, ops::activate(compute, Activation::kSigmoid, logits, {}),
                      *spec_.min_log_decay);
  }

  // Scales each head to an L2 norm of `length`. The formula x / sqrt(|x|^2 + 1e-6) equals an RMS
  // norm divided by the square root of the head size.
  [[nodiscard]] Tensor scale_to_length(ComputeContext compute, const Tensor& x,
                                       float length) const {
    const auto size = static_cast<float>(spec_.shape.key_dim);
    const Tensor gain = ops::scale(compute, ops::ones(compute.backend, {1, spec_.shape.key_dim}),
                                   length / std::sqrt(size));
    return ops::normalize(compute, NormKind::kRms, 1e-6F / size, x, gain, {});
  }

  const DeltaNetSpec& spec_;
  Convolution convolution_;
  Norm norm_;
  ParameterView a_log_;
  ParameterView dt_bias_;
};

}  // namespace

void DeltaNetSpec::outline(Outline& outline) const {
  outline.norms.push_back(norm);
  convolution.outline(outline);
  outline.add_tensor(a_log.name, a_log.shape);
  outline.add_tensor(dt_bias, {shape.value_heads * shape.decays_per_head()});
  auto second_half = projections.end() - std::ssize(low_rank_sources);
  outline.read_input({projections.begin(), projections.begin() + main_layers});
  if (projections.begin() + main_layers < second_half)
    outline.read_input({projections.begin() + main_layers, second_half});
  for (const size_t source : low_rank_sources) {
    outline.add_stage({*second_half++}).forward.prepare =
        [source](const BlockContext&, SublayerState& state) { return state.outputs[source]; };
  }
  outline.write_output(output).load = [this](Backend& backend, const Parameters& parameters,
                                             Stage& stage) {
    stage.prepare = DeltaNet(backend, parameters, *this);
  };
}

SublayerCost DeltaNetSpec::cost(int64_t /*length*/) const {
  SublayerCost total = recurrent_cost(shape);
  total.active_weights = weight_count(projections) + weight_count({output});
  return total;
}

std::shared_ptr<SublayerKind> DeltaNetSpec::shard(const Ranks& ranks) const {
  const int64_t all = shape.key_heads;
  const Interval own = ranks.share_of(all);
  auto net = std::make_shared<DeltaNetSpec>(*this);
  net->convolution.channels.clear();
  int64_t start = 0;
  for (const Columns& columns : {queries, keys, values}) {
    net->convolution.channels.push_back(own.times(columns.width() / all).plus(start));
    start += columns.width();
  }
  for (Columns* columns :
       {&net->queries, &net->keys, &net->values, &net->gates, &net->betas, &net->decays})
    columns->shard(net->projections, own, all);
  net->output.cut.columns = own.times(output.inputs / all);
  net->heads = own.times(shape.value_heads / all);
  net->shape.key_heads = own.size();
  net->shape.value_heads = net->heads.size();
  return net;
}

void DeltaNetSpec::add_vllm_splits(TensorParallelLayout& layout) const {
  layout.add(map_to_vector(std::array{queries, keys, values, gates},
                           [&](const Columns& columns) { return projections[columns.linear]; }),
             output);
  layout.heads.emplace(shape.key_heads, shape.key_heads);
}

}  // namespace burnish
