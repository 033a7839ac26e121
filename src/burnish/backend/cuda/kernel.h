#pragma once

#include <variant>

#include "backend/cuda/sparse_kernels.h"
#include "backend/cuda/training_kernels.h"

namespace burnish::cuda {

using Kernel = std::variant<
    Gather, Transpose, ReorderSymmetric, Decode<false>, Decode<true>, Encode, FakeQuantize, Pack,
    Unpack, Tabulate, Sweep, CoverRanges, SearchRanges, SearchScales, FindNonFinite, MeasureRange,
    MeasureDifference, JudgeGroupParams, TraceProduct, SummarizeColumns, Scale, Butterflies, Add,
    Normalize, Activate, Rotate, DeltaRule, NarrowLinear, Attend<64, 1>, Attend<64, 2>,
    Attend<128, 1>, Attend<128, 2>, Attend<kMaxHeadDim, 1>, Attend<kMaxHeadDim, 2>, Score,
    SampleTokens, MaskedFill, KeepLargest, CountReaching, KeepReaching, KeepLargestOfFew, Prune,
    MarkNonzeros, MoveMarked, NormalizeGradient, ActivateGradient, SoftmaxGradient,
    PredictionGradient, ScatterAddRows, SquaredNorm, Descend, TuneRounding>;

/// The threads in each of a kernel's blocks.
template <typename Arguments>
inline constexpr int kThreadsOf = kBlock;
template <typename Problem>
inline constexpr int kThreadsOf<EachOutput<Problem>> = EachOutput<Problem>::kThreads;

}  // namespace burnish::cuda
