#pragma once

#include <functional>

#include "algorithms/stats/fisher.h"

namespace burnish {

/// Quantizes F32 rows of a weight, each with scales of its own.
using RoundRows = std::function<QuantizedWeight(const Tensor& rows)>;

/// Rounds `weight` a few rows at a time, letting the rows still to come make up for their errors.
/// This is the column sweep on the other side of trace(G E H E^T). It gains most on queries and
/// keys, whose errors matter in only a few directions.
QuantizedWeight sweep_rows(Backend& backend, const Tensor& weight, const Fisher& fisher,
                           const RoundRows& round);

}  // namespace burnish
