#include "model/sublayers/delta_net.h"

#include "model/layers/outline.h"

namespace burnish {
namespace {

// Returns x[index * step + first] for each of `indices`, on the host.
std::vector<float> read_values(const Tensor& x, const Intervals& indices, int64_t step = 1,
                               int64_t first = 0) {
  const Tensor values = x.host();
  return map_to_vector(indices_in(indices),
                       [&](int32_t index) { return values.row<float>(0)[index * step + first]; });
}

// Computes the input of the output layer from the projections' outputs. It records no gradient.
class DeltaNet {
 public:
  DeltaNet(Backend& backend, const Parameters& parameters, const DeltaNetSpec& spec)
      : spec_(spec),
        name_(spec.name()),
        norm_(parameters.norm(backend, spec.norm)),
        a_log_(read_values(parameters.tensor(backend, name_ + ".A_log"), {spec.heads})),
        dt_bias_(read_values(parameters.tensor(backend, name_ + ".dt_bias"), {spec.heads})) {
    const Tensor taps = parameters.tensor(backend, name_ + ".conv1d.weight");
    for (int64_t tap = 0; tap < spec.kernel_size; ++tap)
      taps_.push_back(read_values(taps, spec.channels, spec.kernel_size, tap));
  }

  Tensor operator()(const BlockContext& context, SublayerState& state) const {
    Backend& backend = context.compute.untaped();
    const std::vector<Tensor> controls = state.take(spec_.controls.size());
    const std::vector<Tensor> outputs = state.take(spec_.projections.size());
    const Tensor inputs = ops::join_columns(
        backend, {pick(backend, outputs, spec_.queries), pick(backend, outputs, spec_.keys),
                  pick(backend, outputs, spec_.values)});
    const Tensor decays = decays_of(backend, pick(backend, controls, spec_.decays));
    const Tensor betas =
        ops::activate(backend, Activation::kSigmoid, pick(backend, controls, spec_.betas), {});
    const Tensor result = backend.empty(DType::kF32, {inputs.rows(), spec_.values.width()});

    const DeltaShape& shape = spec_.shape;
    const int64_t width = spec_.keys.width();
    std::vector<DeltaSequence> sequences;
    for (const auto& [segment, rows] : context.batch.segment_rows()) {
      const auto own = [&at = rows](const Tensor& x) { return x.slice_rows(at.begin, at.end); };
      KvCache::State fresh;
      auto& [recent, recurrent] = segment.cache != nullptr ? segment.cache->state(name_) : fresh;
      if (segment.position == 0) {
        recent = ops::zeros(backend, DType::kF32, {spec_.kernel_size - 1, inputs.columns()});
        recurrent =
            ops::zeros(backend, DType::kF32, {shape.value_heads * shape.key_dim, shape.value_dim});
      }
      const Tensor mixed = convolve(backend, recent, own(inputs));
      sequences.push_back({scale_to_length(backend, mixed.slice_columns(0, width),
                                           1 / std::sqrt(static_cast<float>(shape.key_dim))),
                           scale_to_length(backend, mixed.slice_columns(width, 2 * width), 1),
                           mixed.slice_columns(2 * width, mixed.columns()), own(decays), own(betas),
                           recurrent, own(result)});
    }
    backend.delta_rule(shape, sequences);
    return ops::activate(backend, Activation::kSilu, pick(backend, outputs, spec_.gates),
                         norm_(backend, result));
  }

 private:
  // `recent` holds the tokens that precede `x`, and is updated to hold the last tokens of `x`.
  Tensor convolve(Backend& backend, Tensor& recent, const Tensor& x) const {
    const Tensor all = ops::join_rows(backend, {recent, x});
    recent = ops::copy(backend, all.slice_rows(x.rows(), all.rows()));
    const Tensor sum = ops::scale(backend, all.slice_rows(0, x.rows()), {}, taps_[0]);
    for (int64_t tap = 1; tap < spec_.kernel_size; ++tap)
      backend.add(sum, ops::scale(backend, all.slice_rows(tap, tap + x.rows()), {}, taps_[tap]),
                  sum);
    return ops::activate(backend, Activation::kSilu, sum, {});
  }

  // Scales each head to an L2 norm of `length`. The formula x / sqrt(|x|^2 + 1e-6) equals an RMS
  // norm divided by the square root of the head size.
  Tensor scale_to_length(Backend& backend, const Tensor& x, float length) const {
    const auto size = static_cast<float>(spec_.shape.key_dim);
    const Tensor gain =
        ops::scale(backend, ops::ones(backend, {1, spec_.shape.key_dim}), length / std::sqrt(size));
    return ops::normalize(backend, NormKind::kRms, 1e-6F / size, x, gain, {});
  }

  // Decays are computed on the host, since there is only one for each head of a token.
  Tensor decays_of(Backend& backend, const Tensor& controls) const {
    const Tensor x = controls.host();
    const Tensor decays = backend.staging(DType::kF32, {x.rows(), x.columns()});
    for (int64_t i = 0; i < x.rows(); ++i) {
      for (int64_t head = 0; head < x.columns(); ++head) {
        const float value = x.row<float>(i)[head] + dt_bias_[head];
        const float time = std::max(value, 0.0F) + std::log1p(std::exp(-std::fabs(value)));
        const float exponent = -std::exp(a_log_[head]) * time;
        decays.row<float>(i)[head] = exponent < -60 ? 0 : std::exp(exponent);  // Avoids subnormals.
      }
    }
    return backend.upload(decays);
  }

  const DeltaNetSpec& spec_;
  std::string name_;
  Norm norm_;
  std::vector<float> a_log_;
  std::vector<float> dt_bias_;
  std::vector<std::vector<float>> taps_;
};

}  // namespace

void DeltaNetSpec::outline(Outline& outline) const {
  outline.norms.push_back(norm);
  outline.add_tensor(name() + ".conv1d.weight", {channels.back().end, 1, kernel_size});
  for (const char* tensor : {".A_log", ".dt_bias"})
    outline.add_tensor(name() + tensor, {shape.value_heads});
  outline.read_input(projections);
  outline.read_input(controls);
  outline.write_output(output).load = [this](Backend& backend, const Parameters& parameters,
                                             Stage& stage) {
    stage.prepare = DeltaNet(backend, parameters, *this);
  };
}

SublayerCost DeltaNetSpec::cost(int64_t /*length*/) const {
  const int64_t state = shape.value_heads * shape.key_dim * shape.value_dim;
  return {.active_weights = weight_count(projections) + output.inputs * output.outputs,
          .prefill_keys = state,
          .decode_keys = state,
          .cache_floats = output.inputs * shape.key_dim};
}

std::shared_ptr<SublayerKind> DeltaNetSpec::shard(const Ranks& ranks) const {
  const int64_t all = shape.key_heads;
  const Interval own = ranks.share_of(all);
  auto net = std::make_shared<DeltaNetSpec>(*this);
  net->channels.clear();
  int64_t start = 0;
  for (const Columns& columns : {queries, keys, values}) {
    net->channels.push_back(own.times(columns.width() / all).plus(start));
    start += columns.width();
  }
  for (Columns* columns : {&net->queries, &net->keys, &net->values, &net->gates})
    columns->shard(net->projections, own, all);
  for (Columns* columns : {&net->betas, &net->decays}) columns->shard(net->controls, own, all);
  net->output.cut.columns = own.times(output.inputs / all);
  net->heads = own.times(shape.value_heads / all);
  net->shape.key_heads = own.size();
  net->shape.value_heads = net->heads.size();
  return net;
}

void DeltaNetSpec::add_vllm_splits(TensorParallelLayout& layout) const {
  layout.add(projections, output);
  layout.heads.emplace(shape.key_heads, shape.key_heads);
}

}  // namespace burnish
