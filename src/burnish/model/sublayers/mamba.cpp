#include "model/sublayers/mamba.h"

namespace burnish {
namespace {

// Computes the input of the output layer from the projection's output.
class Mamba {
 public:
  Mamba(Backend& backend, const Parameters& parameters, const MambaSpec& spec,
        std::shared_ptr<Norm> norm)
      : spec_(spec),
        convolution_(backend, parameters, spec.name(), spec.convolution),
        norm_(std::move(norm)),
        a_log_(backend, parameters, {spec.name() + ".A_log"}, indices_in({spec.heads})),
        dt_bias_(backend, parameters, {spec.name() + ".dt_bias"}, indices_in({spec.heads})),
        skip_(backend, parameters, {spec.name() + ".D"},
              repeated({spec.heads}, spec.shape.value_dim)) {}

  Tensor operator()(const BlockContext& context, SublayerState& state) const {
    const ComputeContext& compute = context.compute;
    const Tensor all = state.take(1)[0];
    const Interval channels = spec_.heads.times(spec_.shape.value_dim);
    const int64_t inner = channels.size();
    const int64_t keys = spec_.shape.key_heads * spec_.shape.key_dim;
    const Tensor mixed = convolution_(context, all.slice_columns(inner, 2 * (inner + keys)));
    const Tensor x = mixed.slice_columns(0, inner);
    const Tensor steps = time_steps(compute, all.slice_columns(2 * (inner + keys), all.columns()),
                                    dt_bias_(compute));
    Tensor y = run_recurrence(context, spec_.name(), spec_.shape,
                              {mixed.slice_columns(inner + keys, inner + 2 * keys),
                               mixed.slice_columns(inner, inner + keys), x,
                               log_decays(compute, steps, a_log_(compute)), steps});
    y = ops::add(compute, y, ops::convolve(compute, x, skip_(compute), {}));
    y = ops::activate(compute, Activation::kSilu, all.slice_columns(0, inner), y);
    const Tensor group = ops::ones(compute.backend, {1, spec_.norm.width / spec_.norm_groups});
    return ops::convolve(compute,
                         ops::normalize(compute, NormKind::kRms, norm_->epsilon, y, group, {}),
                         norm_->gain.slice_columns(channels.begin, channels.end), {});
  }

 private:
  const MambaSpec& spec_;
  Convolution convolution_;
  std::shared_ptr<Norm> norm_;
  ParameterView a_log_;
  ParameterView dt_bias_;
  ParameterView skip_;
};

}  // namespace

MambaSpec::MambaSpec(const std::string& module, const NormSpec& pre_norm,
                     const RecurrenceShape& sizes, int64_t kernel_size, int64_t groups)
    : shape(sizes), norm_groups(groups), heads{0, sizes.value_heads} {
  shape.delta_rule = false;
  const int64_t inner = shape.value_heads * shape.value_dim;
  const int64_t channels = inner + 2 * shape.key_heads * shape.key_dim;
  projection = {module + "in_proj", pre_norm.width, inner + channels + shape.value_heads};
  output = {module + "out_proj", inner, pre_norm.width};
  convolution = {{module + "conv1d"}, kernel_size, true, {{0, channels}}};
  norm = {module + "norm", NormKind::kRms, inner, pre_norm.epsilon};
}

void MambaSpec::outline(Outline& outline) const {
  convolution.outline(outline);
  for (const char* tensor : {".A_log", ".dt_bias", ".D"})
    outline.add_tensor(name() + tensor, {shape.value_heads});
  outline.read_input({projection});
  StageOutline& last = outline.read_norm(norm, output);
  last.spec.writes_residual = true;
  last.load = [this](Backend& backend, const Parameters& parameters, Stage& stage) {
    stage.prepare = Mamba(backend, parameters, *this, stage.norm);
  };
}

SublayerCost MambaSpec::cost(int64_t /*length*/) const {
  SublayerCost total = recurrent_cost(shape);
  total.active_weights = weight_count({projection, output});
  return total;
}

// A rank needs whole groups, both of the recurrence and of the norm.
std::shared_ptr<SublayerKind> MambaSpec::shard(const Ranks& ranks) const {
  if (shape.key_heads % ranks.count() != 0 || norm_groups % ranks.count() != 0) return nullptr;
  const Interval groups = ranks.share_of(shape.key_heads);
  auto own = std::make_shared<MambaSpec>(*this);
  own->heads = groups.times(shape.value_heads / shape.key_heads);
  const int64_t inner = output.inputs;
  const int64_t keys = shape.key_heads * shape.key_dim;
  const Interval values = own->heads.times(shape.value_dim);
  own->convolution.channels = {values, groups.times(shape.key_dim).plus(inner),
                               groups.times(shape.key_dim).plus(inner + keys)};
  Intervals& rows = own->projection.cut.rows;
  rows = {values};
  for (const Interval channels : own->convolution.channels) rows.push_back(channels.plus(inner));
  rows.push_back(own->heads.plus(2 * (inner + keys)));
  own->output.cut.columns = values;
  own->shape.key_heads = groups.size();
  own->shape.value_heads = own->heads.size();
  return own;
}

void MambaSpec::add_vllm_splits(TensorParallelLayout& layout) const {
  layout.add({projection}, output);
  layout.widths.insert(shape.value_heads);
  if (shape.key_heads > 1) layout.widths.insert(shape.key_heads);
}

}  // namespace burnish
