#pragma once

// The arguments of each kernel. A kernel's body is the overload of `run` in kernels/ that takes
// them. Unless stated, a kernel does what the Backend function of the same name does.
//
// In `run(kernel, index)` the threads are independent. In `run(kernel)` the threads of a block
// cooperate.

#include <array>

#include "backend/cuda/views.h"

namespace burnish::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;

/// Assigns each work item to a team of `lanes` consecutive threads, like a cooperative group.
/// `lanes` is a power of two up to a warp, or a whole block.
struct Teams {
  Teams(int64_t items, int lanes)
      : items(items), lanes(lanes), shift(std::countr_zero<uint32_t>(lanes)) {}

  /// Chooses the team size for items that each have `chunks` chunks.
  static Teams sharing(int64_t items, int64_t chunks) {
    if (chunks >= kBlock) return {items, kBlock};
    return {items,
            static_cast<int>(std::bit_floor<uint32_t>(std::clamp<int64_t>(chunks, 1, kWarp)))};
  }

  [[nodiscard]] int64_t blocks() const { return ceil_div(items * lanes, kBlock); }

  int64_t items;
  int lanes;
  int shift;
};

// Data movement.

/// Copies rows of bytes. Without `x` it writes zeros, and without `rows` it copies rows in order.
struct Gather {
  Chunks<16> chunks;
  Matrix x;
  const int32_t* rows;
  Matrix out;
};

/// Uses one block for each tile.
struct Transpose {
  static constexpr int kTile = 64;

  Divisor tiles_across;
  Matrix x;
  Matrix out;
};

struct ReorderSymmetric {
  Chunks<4> chunks;
  Matrix a;
  const int32_t* order;
  const float* diagonal;
  Matrix out;
};

// Codes.

/// If `rest` is defined, it and `out` are BF16, and `rest` gets the rounding error of `out`. Packed
/// weights use longer chunks, to amortise loading the scale and zero point.
template <bool Packed>
struct Decode {
  static constexpr int kChunk = Packed ? 16 : 8;

  Chunks<kChunk> chunks;
  WeightView weight;
  Matrix out;
  Matrix rest;
};

struct Encode {
  Chunks<16> chunks;
  Matrix x;
  QuantParamsView params;
  BitLayout layout;
  Matrix packed_codes;
};

struct FakeQuantize {
  Chunks<8> chunks;
  Matrix x;
  QuantParamsView params;
  Matrix out;
};

struct Pack {
  Chunks<16> chunks;
  Matrix codes;
  BitLayout layout;
  Matrix packed_codes;
};

struct Unpack {
  Chunks<16> chunks;
  Matrix packed_codes;
  BitLayout layout;
  Matrix codes;
};

struct Tabulate {
  Chunks<1> chunks;
  QuantParamsView params;
  int first_row;
  Matrix scales;
  Matrix zero_points;
};

/// A batch of problems of one shape, with one thread for each output channel of each problem.
template <typename Problem>
struct EachOutput {
  static constexpr int kThreads = 64;  // Small blocks spread the few outputs over many SMs.

  const Problem* problems;
  Divisor blocks_each;
};

struct SweepProblem {
  Matrix weights;
  Matrix corrections;
  Matrix factor;
  Matrix scales;
  Matrix zero_points;
  std::array<int32_t, SweepBlock::kMaxColumns> groups;
  Grid grid;
  DType decoded_type;
  Matrix codes;
  bool keeps_zeros;
};
using Sweep = EachOutput<SweepProblem>;

// Scales. Each quantization group has one team.

struct GroupTeams {
  Teams teams;
  Divisor groups;
  int rows;  // The height of a full group.
  Chunks<16> chunks;
};

struct MinMaxParams {
  GroupTeams tiling;
  Matrix x;
  QuantParamsView out;
};

/// How a range search measures the error of a candidate.
struct ErrorMetric {
  Grid grid;
  float norm;
  bool by_magnitude;
  const float* importance;
};

struct SearchRanges {
  GroupTeams tiling;
  Matrix x;
  ErrorMetric metric;
  const float* factors;
  int factor_count;
  float expand;
  Matrix out;
};

/// Each team is a warp, with one lane for each trial.
struct SearchScales {
  GroupTeams tiling;
  ScaleTrials trials;
  Matrix weights;
  const float* importance;
  Matrix corrections;
  Matrix factor;
  QuantParamsView out;
};

// Reductions. Each block writes a partial result, and the host adds those in order, so the result
// is deterministic.

/// A reduction that keeps the smallest index.
struct First {
  int64_t index = INT64_MAX;

  constexpr First& operator+=(First other) { return *this = {std::min(index, other.index)}; }
};

struct FindNonFinite {
  Chunks<8> chunks;
  Matrix x;
  First* totals;
};

struct MeasureRange {
  Chunks<8> chunks;
  Matrix x;
  Range* totals;
};

struct MeasureDifference {
  Chunks<8> chunks;
  WeightView a;
  WeightView b;
  Difference* totals;
};

/// Measures the error of one candidate of a per-tensor range search.
struct MeasureCandidateError {
  Chunks<16> chunks;
  Matrix x;
  ErrorMetric metric;
  GroupParams group_params;
  float magnitude;
  double* totals;
};

struct TraceProduct {
  Chunks<4> chunks;
  Matrix a;
  Matrix b;
  double* totals;
};

/// Writes one summary, of kSummaryRows rows, for each slice of rows. With `merges`, `x` holds such
/// summaries, and they are combined.
struct SummarizeColumns {
  Chunks<1> chunks;  // Over [slices, columns].
  Matrix x;
  int slice_rows;
  bool merges;
  Matrix out;
};

// Layers.

struct Scale {
  Chunks<4> chunks;
  Matrix x;
  const float* rows;
  const float* columns;
  Matrix out;
};

/// Several rounds of the fast Hadamard transform. Each thread combines `radix` values that lie
/// `gap` apart. `out` may be `x`.
struct Butterflies {
  static constexpr int kMaxRadix = 16;

  Chunks<1> chunks;  // Over [rows, columns / radix].
  Matrix x;
  int gap;
  int radix;
  float factor;
  Matrix out;
};

struct Add {
  Chunks<4> chunks;
  Matrix a;
  Matrix b;
  Matrix out;
};

/// Uses one team for each normalised run of values.
struct Normalize {
  Teams teams;
  Divisor runs_in_row;
  NormKind kind;
  float epsilon;
  Matrix x;
  Matrix gain;
  Matrix bias;
  Matrix out;
};

struct Activate {
  Chunks<4> chunks;
  Activation activation;
  Matrix x;
  Matrix multiplier;
  Matrix out;
};

struct Rotate {
  Chunks<4> chunks;  // Over [rows * heads, pairs].
  Divisor heads;
  RotaryShape shape;
  Matrix x;
  Matrix rotation;
  Matrix out;
};

/// Uses one team for each column of each head's state, which the team keeps in registers.
struct Recurrence {
  static constexpr int kLanes = 16;

  Teams teams;
  RecurrenceShape shape;
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix decays;
  Matrix strengths;
  Matrix state;
  Matrix out;
  Matrix residuals;
};

struct Convolve {
  Chunks<4> chunks;
  Matrix x;
  Matrix taps;
  Matrix bias;
  Matrix out;
};

struct MixRuns {
  Chunks<1> chunks;  // The elements of `out`.
  Divisor width;
  Matrix weights;
  bool transposed;
  Matrix x;
  Matrix out;
};

/// Uses one team for each element of `out`.
struct DotRuns {
  Teams teams;
  Chunks<1> elements;
  int width;
  Divisor runs_of_b;
  Matrix a;
  Matrix b;
  Matrix out;
};

struct ReduceRuns {
  Chunks<4> chunks;  // Of each row's first run.
  Reduction reduction;
  Matrix x;
  Matrix out;
};

/// `linear` for so few tokens that it is bound by reading the weight. Uses one warp for each output
/// channel.
struct NarrowLinear {
  static constexpr int kMaxTokens = 4;

  Teams teams;
  Matrix x;
  WeightView weight;
  Matrix bias;
  Matrix out;
};

/// A tile of queries. The query heads that share a KV head are stacked as rows: row r is head r %
/// group of query r / group.
struct AttentionTile {
  static constexpr int kRows = 16 * kBlock / kWarp;

  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix out;
  bool bidirectional;
  int first_row;
};

/// Uses one block for each tile and KV head. Heads are padded to `Width`, and each operand is split
/// into `Terms` BF16 numbers.
template <int Width, int Terms>
struct Attend {
  const AttentionTile* tiles;
  Divisor kv_heads;
  Divisor group;
  int head_dim;
  int window;
  float scale;
  float cap;
  const HeadBias* biases;
};
inline constexpr int kMaxHeadDim = 256;

// Logits. Each row has one block.

struct Score {
  Matrix logits;
  Matrix reference;
  const int32_t* targets;
  TokenScore* scores;
};

struct SampleTokens {
  Matrix logits;
  float temperature;
  const double* draws;
  int32_t* tokens;
};

}  // namespace burnish::cuda
