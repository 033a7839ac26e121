#pragma once

// Launches the kernels that find ranges, scales and zero points.

#include "backend/cuda/call.h"

namespace burnish::cuda {

/// Whether a matrix of several rows is a single group. A group normally gets at most one block, so
/// this case uses a reduction over many blocks instead.
bool is_per_tensor(const Tensor& x, GroupShape group_shape);
/// Assigns one team to each group of `x`.
GroupTeams group_teams(const Tensor& x, GroupShape group_shape);

Range range(Call& call, const Tensor& x);
void min_max_params(Call& call, const Tensor& x, const QuantParams& out);
void search_ranges(Call& call, const Tensor& x, Grid grid, GroupShape group_shape,
                   const RangeSearch& search, std::span<const float> importance, const Tensor& out);
void search_scales(Call& call, const ScaleSearch& search, const QuantParams& out);

}  // namespace burnish::cuda
