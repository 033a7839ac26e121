#include "model/layers/stage.h"

namespace burnish {
namespace {

std::vector<float> chosen(const Tensor& x, const Intervals& places, int64_t step = 1,
                          int64_t first = 0) {
  const Tensor values = x.host();
  std::vector<float> result;
  for (const int32_t place : indices_in(places))
    result.push_back(values.row<float>(0)[place * step + first]);
  return result;
}

// From the projections' outputs to the input of the output layer. It has no gradient.
class DeltaNet {
 public:
  DeltaNet(Backend& backend, const Parameters& parameters, const DeltaNetSpec& spec, int64_t block)
      : spec_(spec),
        block_(block),
        norm_(parameters.norm(backend, spec.norm)),
        log_rates_(chosen(parameters.tensor(backend, spec.name() + ".A_log"), {spec.heads})),
        offsets_(chosen(parameters.tensor(backend, spec.name() + ".dt_bias"), {spec.heads})) {
    const Tensor taps = parameters.tensor(backend, spec.name() + ".conv1d.weight");
    for (int64_t tap = 0; tap < spec.taps; ++tap)
      taps_.push_back(chosen(taps, spec.channels, spec.taps, tap));
  }

  Tensor operator()(const BlockContext& context, Flow& flow) const {
    Backend& backend = context.compute.untaped();
    const std::vector<Tensor> controls = flow.take(spec_.controls.size());
    const std::vector<Tensor> outputs = flow.take(spec_.projections.size());
    const Tensor inputs = ops::join_columns(
        backend, {pick(backend, outputs, spec_.queries), pick(backend, outputs, spec_.keys),
                  pick(backend, outputs, spec_.values)});
    const Tensor decays = decays_of(backend, pick(backend, controls, spec_.decays));
    const Tensor strengths =
        ops::activate(backend, Activation::kSigmoid, pick(backend, controls, spec_.strengths), {});
    const Tensor result = backend.empty(DType::kF32, {inputs.rows(), spec_.values.width()});

    const DeltaShape& shape = spec_.shape;
    const int64_t width = spec_.keys.width();
    std::vector<DeltaSequence> sequences;
    int64_t end = 0;
    for (const Segment& segment : context.batch.segments) {
      end += std::ssize(segment.ids);
      const auto own = [&](const Tensor& x) {
        return x.slice_rows(end - std::ssize(segment.ids), end);
      };
      KvCache::State fresh;
      auto& [recent, state] = segment.cache != nullptr ? segment.cache->state(block_) : fresh;
      if (segment.position == 0) {
        recent = ops::zeros(backend, DType::kF32, {spec_.taps - 1, inputs.columns()});
        state =
            ops::zeros(backend, DType::kF32, {shape.value_heads * shape.key_dim, shape.value_dim});
      }
      const Tensor mixed = convolve(backend, recent, own(inputs));
      sequences.push_back({with_length(backend, mixed.slice_columns(0, width),
                                       1 / std::sqrt(static_cast<float>(shape.key_dim))),
                           with_length(backend, mixed.slice_columns(width, 2 * width), 1),
                           mixed.slice_columns(2 * width, mixed.columns()), own(decays),
                           own(strengths), state, own(result)});
    }
    backend.delta_rule(shape, sequences);
    return ops::activate(backend, Activation::kSilu, pick(backend, outputs, spec_.gates),
                         norm_(backend, result));
  }

 private:
  // `recent` holds the tokens before `x`, and then the last ones.
  Tensor convolve(Backend& backend, Tensor& recent, const Tensor& x) const {
    const Tensor all = ops::join_rows(backend, {recent, x});
    recent = ops::copy(backend, all.slice_rows(x.rows(), all.rows()));
    const Tensor sum = ops::scale(backend, all.slice_rows(0, x.rows()), {}, taps_[0]);
    for (int64_t tap = 1; tap < spec_.taps; ++tap)
      backend.add(sum, ops::scale(backend, all.slice_rows(tap, tap + x.rows()), {}, taps_[tap]),
                  sum);
    return ops::activate(backend, Activation::kSilu, sum, {});
  }

  // Of each head: x / sqrt(|x|^2 + 1e-6) is an RMS norm, over the root of the head's size.
  Tensor with_length(Backend& backend, const Tensor& x, float length) const {
    const auto size = static_cast<float>(spec_.shape.key_dim);
    const Tensor gain =
        ops::scale(backend, ops::ones(backend, {1, spec_.shape.key_dim}), length / std::sqrt(size));
    return ops::normalize(backend, NormKind::kRms, 1e-6F / size, x, gain, {});
  }

  // There is only one for each head of a token.
  Tensor decays_of(Backend& backend, const Tensor& controls) const {
    const Tensor x = controls.host();
    const Tensor decays = backend.staging(DType::kF32, {x.rows(), x.columns()});
    for (int64_t i = 0; i < x.rows(); ++i) {
      for (int64_t head = 0; head < x.columns(); ++head) {
        const float value = x.row<float>(i)[head] + offsets_[head];
        const float time = std::max(value, 0.0F) + std::log1p(std::exp(-std::fabs(value)));
        const float exponent = -std::exp(log_rates_[head]) * time;
        decays.row<float>(i)[head] = exponent < -60 ? 0 : std::exp(exponent);  // No subnormals.
      }
    }
    return backend.upload(decays);
  }

  DeltaNetSpec spec_;
  int64_t block_;
  Norm norm_;
  std::vector<float> log_rates_;
  std::vector<float> offsets_;
  std::vector<std::vector<float>> taps_;
};

}  // namespace

Half load_delta_net(Backend& backend, const Parameters& parameters, const DeltaNetSpec& spec,
                    int64_t block) {
  return {
      {{.linears = parameters.linears(backend, spec.projections)},
       {.linears = parameters.linears(backend, spec.controls)},
       {DeltaNet(backend, parameters, spec, block), {parameters.linear(backend, spec.output)}}}};
}

}  // namespace burnish
