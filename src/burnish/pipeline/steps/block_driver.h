#pragma once

#include "pipeline/planning/plan.h"
#include "pipeline/steps/fisher_matrices.h"

namespace burnish {

/// Runs the part of a plan that is not streamed, one block at a time: load, edit, observe,
/// quantize, write, propagate, free. Besides that block, it holds only the calibration rows' hidden
/// states.
///
/// As in llm-compressor, a block's statistics all come from its dense weights, and no input is
/// rounded while calibrating. Smoothing sees the float model's hidden states, and all else those
/// that come through the weights that GPTQ or AutoRound has chosen so far. A plan that aims
/// takes a block's stages in turn instead. One that senses measures the `fishers`, unless they are
/// known.
void run_blocks(Job& job, const Model& model, const Plan& plan, std::span<const Sample> calibration,
                uint64_t seed, const TensorSink& sink, std::optional<FisherMatrices> fishers = {});

}  // namespace burnish
