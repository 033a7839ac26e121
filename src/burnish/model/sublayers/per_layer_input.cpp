#include "model/sublayers/per_layer_input.h"

#include <numbers>

#include "model/layers/outline.h"

namespace burnish {
namespace {

// Computes the input of the output layer from the gate's output.
class PerLayerInput {
 public:
  PerLayerInput(Backend& backend, const Parameters& parameters, const PerLayerInputSpec& spec)
      : spec_(spec), parameters_(parameters), norm_(parameters.norm(backend, spec.embedding.norm)) {
    LinearSpec own = spec.embedding.projection;
    own.cut.rows = {spec.part};
    projection_ = parameters.linear(backend, own);
  }

  // The main embedding's scale is the square root of the width, and the projection divides by it.
  Tensor operator()(const BlockContext& context, SublayerState& state) const {
    const ComputeContext& compute = context.compute;
    const std::vector<int32_t> ids = context.batch.ids();
    const Tensor projected = norm_(
        compute,
        projection_(compute, parameters_.embedding_rows(compute, spec_.token_embedding, ids)));
    const Tensor rows = parameters_.embedding_rows(compute, spec_.embedding.table, ids)
                            .slice_columns(spec_.part.begin, spec_.part.end);
    const Tensor sum =
        ops::add(compute, projected,
                 ops::scale(compute, rows, std::sqrt(static_cast<float>(rows.columns()))));
    return ops::activate(compute, spec_.activation, state.take(1)[0],
                         ops::scale(compute, sum, 1 / std::numbers::sqrt2_v<float>));
  }

 private:
  const PerLayerInputSpec& spec_;
  const Parameters& parameters_;
  Norm norm_;
  Linear projection_;
};

}  // namespace

void PerLayerInputSpec::outline(Outline& outline) const {
  outline.read_input({gate});
  outline.write_output(output).load = [this](Backend& backend, const Parameters& parameters,
                                             Stage& stage) {
    stage.prepare = PerLayerInput(backend, parameters, *this);
  };
}

}  // namespace burnish
