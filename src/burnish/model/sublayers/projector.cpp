#include "model/sublayers/projector.h"

#include "model/layers/outline.h"

namespace burnish {

// Projectors are not smoothed or rotated, so no stage is declared as reading the residual stream.
void ProjectorSpec::outline(Outline& outline) const {
  const auto activate = [this](const BlockContext& context, SublayerState& state) {
    return ops::activate(context.compute, activation, state.take(1)[0], {});
  };
  outline.add_stage({layers[0]});
  for (size_t i = 1; i < layers.size(); ++i)
    outline.add_stage({layers[i]}).forward.prepare = activate;
}

}  // namespace burnish
