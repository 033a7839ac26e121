#pragma once

// Each kernel's arguments. Its body is the `run` that takes them, in kernels/. Unless stated, it
// does what the Backend function of that name does.
//
// `run(kernel, index)` is one independent thread. `run(kernel)` is a thread of a block that works
// together.

#include <array>

#include "backend/cuda/views.h"

namespace burnish::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;

/// Gives each item of a kernel to `lanes` neighbouring threads: a power of two up to a warp, or a
/// whole block.
struct Teams {
  Teams(int64_t items, int lanes)
      : items(items), lanes(lanes), shift(std::countr_zero<uint32_t>(lanes)) {}

  /// For items of so many chunks.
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

// Moving data.

/// Rows of bytes. Without `x` it writes zeros, and without `rows` it takes them in order.
struct Gather {
  Chunks<16> chunks;
  Matrix x;
  const int32_t* rows;
  Matrix out;
};

/// A block for each tile.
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

/// With `rest`, that and `out` are BF16, and `rest` gets what `out` loses in rounding. Packed
/// weights take longer chunks, over which finding a placement is spread.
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
  BitLayout fields;
  Matrix streams;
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
  BitLayout fields;
  Matrix streams;
};

struct Unpack {
  Chunks<16> chunks;
  Matrix streams;
  BitLayout fields;
  Matrix codes;
};

struct Tabulate {
  Chunks<1> chunks;
  QuantParamsView params;
  int first_row;
  Matrix scales;
  Matrix zero_points;
};

/// Several problems of one shape, with a thread for each output of each.
template <typename Problem>
struct EachOutput {
  static constexpr int kThreads = 64;  // Outputs are few, and should reach many multiprocessors.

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

// Scales. Each part of a matrix has a team.

struct Parts {
  Teams teams;
  Divisor groups;
  int rows;  // Of a whole part.
  Chunks<16> chunks;
};

struct CoverRanges {
  Parts parts;
  Matrix x;
  QuantParamsView out;
};

/// How a search judges a placement.
struct Judge {
  Grid grid;
  float norm;
  bool by_magnitude;
  const float* importance;
};

struct SearchRanges {
  Parts parts;
  Matrix x;
  Judge judge;
  const float* factors;
  int factor_count;
  float expand;
  Matrix out;
};

/// Here a team is a warp, with a lane for each trial.
struct SearchScales {
  Parts parts;
  ScaleTrials trials;
  Matrix weights;
  const float* importance;
  Matrix corrections;
  Matrix factor;
  QuantParamsView out;
};

// Totals. Each block leaves its own, and the host adds those in order, so no result depends on
// timing.

/// The first of some places.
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

/// One candidate of a search, over a whole matrix.
struct JudgeGroupParams {
  Chunks<16> chunks;
  Matrix x;
  Judge judge;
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

/// One summary, of kSummaryRows rows, for each slice of rows. With `merges`, `x` holds such
/// summaries.
struct SummarizeColumns {
  Chunks<1> chunks;  // Of [slices, columns].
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

/// Some rounds of the fast Hadamard transform: each thread mixes `radix` values that lie `gap`
/// apart. `out` may be `x`.
struct Butterflies {
  static constexpr int kMaxRadix = 16;

  Chunks<1> chunks;  // Of [rows, columns / radix].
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

/// A team for each run.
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
  Chunks<4> chunks;  // Of [rows * heads, pairs].
  Divisor heads;
  RotaryShape shape;
  Matrix x;
  Matrix rotation;
  Matrix out;
};

/// A team for each column of each head's state, which it keeps in registers.
struct DeltaRule {
  static constexpr int kLanes = 16;

  Teams teams;
  DeltaShape shape;
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix decays;
  Matrix strengths;
  Matrix state;
  Matrix out;
};

/// `linear` for so few tokens that reading the weight is all the work. A warp for each output.
struct NarrowLinear {
  static constexpr int kMaxTokens = 4;

  Teams teams;
  Matrix x;
  WeightView weight;
  Matrix bias;
  Matrix out;
};

/// The heads that share keys are rows of one problem: row r is head r % group of query r / group.
struct AttentionTile {
  static constexpr int kRows = 16 * kBlock / kWarp;

  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix out;
  bool open;
  int first_row;
};

/// A block for each tile and each head of the keys. Heads are padded to `Width`, and each operand
/// is the sum of `Terms` BF16 numbers.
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

// Logits. A block for each row.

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
