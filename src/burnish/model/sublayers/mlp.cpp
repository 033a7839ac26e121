#include "model/sublayers/mlp.h"

#include <numeric>

#include "model/layers/outline.h"

namespace burnish {

void MlpSpec::outline(Outline& outline) const {
  outline.read_input(projections);
  // A scale cannot pass through an activation function, so it is folded only into a linear `up`.
  if (up && up_activation.kind == Activation::kIdentity) outline.fold_into(*up);
  outline.write_output(output).forward.prepare = [this](const BlockContext& context,
                                                        SublayerState& state) {
    const ComputeContext& compute = context.compute;
    const std::vector<Tensor> outputs = state.take(projections.size());
    Tensor factor = up ? pick(compute, outputs, *up) : Tensor();
    if (up_activation.kind != Activation::kIdentity)
      factor = ops::activate(compute, up_activation, factor, {});
    return ops::activate(compute, activation, pick(compute, outputs, gate), factor);
  };
}

SublayerCost MlpSpec::cost(int64_t /*length*/) const {
  return {.active_weights = weight_count(projections) + output.inputs * output.outputs,
          .activation_floats = (up ? 3 : 2) * output.inputs + 6 * output.outputs,
          .training_floats = 3 * output.inputs};
}

std::shared_ptr<SublayerKind> MlpSpec::shard(const Ranks& ranks) const {
  // Shards end on the edges of quantization groups if there are enough groups, so that no rank
  // holds more columns than it uses.
  int64_t unit = std::gcd<int64_t>(output.inputs, 128);
  while (unit > 1 && output.inputs / unit < 4 * int64_t{ranks.count()}) unit /= 2;
  const int64_t units = output.inputs / unit;
  const Interval own = ranks.share_of(units);
  auto mlp = std::make_shared<MlpSpec>(*this);
  mlp->gate.shard(mlp->projections, own, units);
  if (up) mlp->up->shard(mlp->projections, own, units);
  mlp->output.cut.columns = own.times(unit);
  return mlp;
}

}  // namespace burnish
