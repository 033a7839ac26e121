#include "model/sublayers/mtp_input.h"

#include "model/layers/outline.h"

namespace burnish {

void MtpInputSpec::outline(Outline& outline) const {
  outline.norms.insert(outline.norms.end(), {embedding_norm, hidden_norm});
  StageOutline& declared = outline.add_stage({projection});
  declared.spec.role = StageSpec::kRouter;
  declared.load = [this](Backend& backend, const Parameters& parameters, Stage& stage) {
    stage.prepare = [this, &parameters, of_embedding = parameters.norm(backend, embedding_norm),
                     of_output = parameters.norm(backend, final_norm),
                     of_hidden = parameters.norm(backend, hidden_norm)](const BlockContext& context,
                                                                        SublayerState& state) {
      const ComputeContext& compute = context.compute;
      std::vector<int32_t> next;
      for (const Segment& segment : context.batch.segments) {
        next.insert(next.end(), segment.ids.begin() + 1, segment.ids.end());
        next.push_back(segment.ids.back());
      }
      return ops::join_columns(
          compute, {of_embedding(compute, parameters.embedding_rows(compute, embedding, next)),
                    of_hidden(compute, of_output(compute, state.input))});
    };
  };
}

}  // namespace burnish
