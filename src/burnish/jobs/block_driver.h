#pragma once

#include "jobs/job.h"
#include "recipe/plan.h"

namespace burnish {

/// Runs a plan one block at a time: load, observe, quantize, write, propagate, free. Besides that
/// block, it holds only the calibration rows' hidden states.
///
/// As in llm-compressor, a block's statistics all come from its dense weights, and no input is
/// rounded while calibrating. The next block's inputs come through the quantized weights if the
/// algorithm uses data. Returns the quantized layers' distance from the originals.
Difference quantize_blocks(Job& job, const Model& model, const Plan& plan,
                           std::span<const TokenRow> calibration, const TensorSink& sink);

/// What that costs, given the calibration rows' lengths.
double quantizing_cost(const Model& model, const Plan& plan, const std::vector<int64_t>& lengths);

}  // namespace burnish
