#pragma once

// Ranges, and the scales that cover them.

#include "backend/cuda/call.h"

namespace burnish::cuda {

/// A part gets one block at most. So where it is the whole matrix, the host adds up many blocks.
bool is_one_part(const Tensor& x, GroupShape part);
/// A team for each part of `x`.
Parts parts_of(const Tensor& x, GroupShape part);

Range range(Call& call, const Tensor& x);
void cover_ranges(Call& call, const Tensor& x, const QuantParams& out);
void search_ranges(Call& call, const Tensor& x, Grid grid, GroupShape part,
                   const RangeSearch& search, std::span<const float> importance, const Tensor& out);
void search_scales(Call& call, const ScaleSearch& search, const QuantParams& out);

}  // namespace burnish::cuda
