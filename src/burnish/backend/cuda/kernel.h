#pragma once

#include <variant>

#include "backend/cuda/sparse_kernels.h"
#include "backend/cuda/training_kernels.h"

namespace burnish::cuda {

using Kernel =
    std::variant<Gather, Transpose, ReorderSymmetric, Decode<false>, Decode<true>, Encode,
                 FakeQuantize, Pack, Unpack, Tabulate, Sweep, MinMaxParams, SearchRanges,
                 SearchScales, FindNonFinite, MeasureRange, MeasureDifference,
                 MeasureCandidateError, TraceProduct, SummarizeColumns, Scale, Butterflies, Add,
                 Normalize, Activate, Rotate, Recurrence, Convolve, MixRuns, DotRuns, ReduceRuns,
                 NarrowLinear, Attend<64, 1>, Attend<64, 2>, Attend<128, 1>, Attend<128, 2>,
                 Attend<kMaxHeadDim, 1>, Attend<kMaxHeadDim, 2>, Score, SampleTokens, MaskedFill,
                 KeepLargest, CountAtLeast, KeepAtLeast, KeepLargestOfFew, Prune, MarkNonzeros,
                 MoveMarked, NormalizeGradient, ActivateGradient, SoftmaxGradient,
                 PredictionGradient, ScatterAddRows, SquaredNorm, ApplyOptimizerStep, TuneRounding>;

/// The number of threads in each of a kernel's blocks.
template <typename Arguments>
inline constexpr int kThreadsOf = kBlock;
template <typename Problem>
inline constexpr int kThreadsOf<EachOutput<Problem>> = EachOutput<Problem>::kThreads;

}  // namespace burnish::cuda
