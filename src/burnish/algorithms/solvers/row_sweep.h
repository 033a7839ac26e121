#pragma once

#include <functional>

#include "algorithms/stats/fisher.h"

namespace burnish {

/// Quantizes some F32 rows of a weight, each with its own scales.
using RoundRows = std::function<QuantizedWeight(const Tensor& rows)>;

/// Rounds `weight` a few rows at a time, letting the rows still to come compensate for their
/// errors. This is the column sweep applied to the output side of trace(G E H E^T). It gains most
/// on the query and key projections, whose errors matter in only a few directions.
QuantizedWeight sweep_rows(Backend& backend, const Tensor& weight, const Fisher& fisher,
                           const RoundRows& round);

}  // namespace burnish
