#pragma once

#include "jobs/job.h"
#include "recipe/plan.h"

namespace burnish {

/// Runs a plan one block at a time: load, observe, quantize, write, propagate, free. Besides that
/// block, it holds only the calibration rows' hidden states.
///
/// As in llm-compressor, a block's statistics all come from its dense weights, and the next block's
/// inputs from its quantized ones. Returns the quantized layers' distance from the originals.
SquaredError quantize_blocks(Job& job, const Model& model, const Plan& plan,
                             std::span<const TokenRow> calibration, CheckpointWriter& writer);

/// What that costs, given the calibration rows' lengths.
double quantizing_cost(const Model& model, const Plan& plan, const std::vector<int64_t>& lengths);

}  // namespace burnish
