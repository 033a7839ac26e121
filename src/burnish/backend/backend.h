#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/communicator.h"
#include "tensor/scale_trials.h"
#include "tensor/tensor.h"
#include "tensor/weight.h"

namespace burnish {

enum class NormKind { kRms, kLayer };

/// A function of one value.
struct Activation {
  enum Kind {
    kSilu,
    kGelu,
    kGeluTanh,
    kRelu,
    kIdentity,
    kSigmoid,
    kSoftCap,      // limit * tanh(x / limit).
    kClamp,        // To within the limit, and then plus `shift`.
    kCappedSwish,  // g * sigmoid(kSwishGain * g), with g = min(x, limit).
  };
  static constexpr float kSwishGain = 1.702F;

  // NOLINTNEXTLINE(google-explicit-constructor): most are just their kind.
  constexpr Activation(Kind kind = kSilu, float limit = 0, float shift = 0)
      : kind(kind), limit(limit), shift(shift) {}

  Kind kind;
  float limit;
  float shift;
};

/// Which values of each head a rotation of d columns turns, and in what pairs.
struct RotaryShape {
  int64_t head_dim = 0;
  int64_t start = 0;         // The first of the d.
  bool interleaved = false;  // Pair i is (2i, 2i + 1), and not (i, i + d/2).
};

/// c = alpha * a b, or c += alpha * a b, with a and b transposed first where stated.
struct GemmOptions {
  /// Where the operands may be rounded as coarsely as that back end's `linear` rounds them.
  enum Leeway { kNowhere, kOnTensorCores, kAnywhere };

  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;
  Leeway leeway = kNowhere;
  float alpha = 1;
};

/// One of several `gemm`s.
struct Product {
  Tensor a;
  Tensor b;
  Tensor c;
};

/// What one head adds to its scaled scores.
struct HeadBias {
  float slope = 0;         // ALiBi: a key loses this for each position that it lies back.
  float sink = -INFINITY;  // The score of one more key, whose value is zero.
};

struct AttentionShape {
  int64_t heads = 0;
  int64_t kv_heads = 0;  // Divides `heads`; consecutive query heads share one.
  int64_t head_dim = 0;
  float scale = 0;     // Multiplies the scores.
  int64_t window = 0;  // A query sees this many keys, its own included; 0 for all earlier ones.
  float cap = 0;       // Unless 0, scaled scores pass through a soft cap with this limit.
  std::vector<HeadBias> biases;  // For each head, or none.

  [[nodiscard]] HeadBias bias(int64_t head) const {
    return biases.empty() ? HeadBias() : biases[head];
  }
};

/// One sequence of an attention call. Its queries are the last positions of its keys.
struct AttentionSequence {
  Tensor queries;  // [new, heads * head_dim]
  Tensor keys;     // [past + new, kv_heads * head_dim]
  Tensor values;   // Like `keys`.
  Tensor out;      // Like `queries`.
  /// Whether they also see the keys after them. There may then be fewer keys than queries.
  bool open = false;
};

struct DeltaShape {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // A multiple; consecutive ones share a head of queries and keys.
  int64_t key_dim = 0;
  int64_t value_dim = 0;
};

/// One sequence of the gated delta rule (arXiv 2412.06464). For each token and value head,
/// S = decay * S, then S += key^T * strength * (value - key S), and the result is query S.
struct DeltaSequence {
  Tensor queries;    // [tokens, key_heads * key_dim]
  Tensor keys;       // Like `queries`.
  Tensor values;     // [tokens, value_heads * value_dim]
  Tensor decays;     // [tokens, value_heads]
  Tensor strengths;  // Like `decays`.
  Tensor state;      // [value_heads * key_dim, value_dim]: each head's S, which is updated.
  Tensor out;        // Like `values`.
};

/// One step of the column sweep; `algorithms/solvers/column_sweep.h` has the mathematics. Matrices
/// are transposed, so that row j is a column of the weight. Rows are rounded from last to first.
struct SweepBlock {
  static constexpr int64_t kMaxColumns = 32;

  Tensor weights;                   // [n, out]. Replaced by the rounding errors, w - q.
  Tensor corrections;               // [n, out]. The sum of error_i * factor_ij over earlier blocks.
  Tensor factor;                    // [n, n], lower triangular.
  Tensor scales;                    // [groups, out].
  Tensor zero_points;               // [groups, out].
  std::span<const int32_t> groups;  // For each of the n columns.
  Grid grid;
  DType decoded_type = DType::kF32;  // What decoded values are rounded to.
  Tensor codes;                      // I8 [n, out], the result.
  bool keeps_zeros = false;          // A weight of zero stays so, whatever its correction.
};

/// How one position's prediction fared. Losses are negative log-probabilities of the target.
struct TokenScore {
  double loss = 0;
  double reference_loss = 0;
  double kl = 0;        // KL(reference || model).
  bool agrees = false;  // Both rank the same token first.
};

/// How far some values b are from values a.
struct Difference {
  double error = 0;    // The sum of (a - b)^2.
  double norm = 0;     // The sum of a^2.
  double largest = 0;  // The largest |a - b|.
  int64_t count = 0;   // Of the places where a != b.

  /// |a - b| / |a|.
  [[nodiscard]] double relative() const { return error == 0 ? 0 : std::sqrt(error / norm); }

  constexpr Difference& operator+=(const Difference& other) {
    error += other.error;
    norm += other.norm;
    largest = std::max(largest, other.largest);
    count += other.count;
    return *this;
  }
};

/// The rows that `summarize_columns` gives. The last two are sums.
enum ColumnSummary { kLeast, kGreatest, kMagnitudes, kSquares, kSummaryRows };

/// Narrower or wider ranges to try for a scale. The first with the least sum of |error|^norm wins.
struct RangeSearch {
  std::vector<float> factors;  // With none, the range stays as it is.
  float expand = 1;            // Comes before each factor.
  float norm = 2;
  bool by_magnitude = false;  // Each error also counts by hypot(its value, its part's magnitude).

  bool operator==(const RangeSearch&) const = default;

  [[nodiscard]] Range candidate(Range range, int64_t index, DType dtype) const {
    return range.scaled(expand, dtype).scaled(factors[index], dtype);
  }
};

/// Finds the first trial with the least error for each part of a matrix. Parts are whole, and one
/// row high.
struct ScaleSearch {
  static constexpr int64_t kMaxSwept = 128;

  ScaleTrials trials;
  Tensor weights;
  std::span<const float> importance;  // Of each column's errors. May be empty.
  /// With these, each row is one part, and its error is what a sweep over it leaves. They are as in
  /// a SweepBlock, but the corrections are laid out like these weights.
  Tensor corrections;
  Tensor factor;
};

/// How much work keeps a back end efficient, in one call or one task. These suit a processor's
/// caches.
struct WorkSizes {
  int64_t batch_tokens = 1024;
  int64_t sweep_rows = 960;  // Of a weight, whose rows are independent.
  int64_t sweep_slabs = 1;   // Those are shared among so many threads, which each sweep their own.
  /// Of the small weights and their factors whose sweeps wait, to take each step together.
  int64_t queued_elements = 0;
  /// Of a weight that is read, quantized and written by one thread.
  int64_t slab_elements = 1 << 18;
  int64_t attention_rows = 96;  // The queries whose gradients are found together.

  /// Of the largest weight, with its factor, that waits.
  [[nodiscard]] int64_t queued_weight_elements() const { return queued_elements / 4; }
  /// The most logits to hold at once.
  [[nodiscard]] int64_t logit_values() const { return batch_tokens << 14; }
};

class SparseBackend;
class TrainingBackend;

/// The kernels that everything else is written in. They are coarse, so that one call is worth
/// spreading over a device, and they trust their arguments: `ops/` checks and allocates.
///
/// Tensors are F32 unless stated, and rows may be strided. Outputs come last and do not overlap
/// inputs. For one back end on one machine, results do not depend on the number of threads.
///
/// A back end may have a device with memory of its own. Its kernels then return before they are
/// done, and take the host's tensors too, at the cost of a copy each time.
class Backend {
 public:
  virtual ~Backend() = default;

  /// For logs and benchmarks.
  [[nodiscard]] virtual std::string description() const = 0;
  /// An uninitialised tensor.
  virtual Tensor empty(DType dtype, const Shape& shape) = 0;
  [[nodiscard]] virtual WorkSizes sizes() const { return {}; }
  /// The same back end, but free to round what `linear`, `syrk` and `attention` multiply to 16
  /// bits, as a runtime does, and what `gemm` does if its options allow it. No row or column then
  /// moves by more than 2^-8 of its length. That is enough for calibration.
  virtual Backend& approximate() { return *this; }
  /// Whichever of the two is nearer to how llm-compressor calibrates on this kind of device.
  virtual Backend& customary() { return *this; }
  /// Its other kernels, which have headers of their own.
  virtual SparseBackend& sparse() = 0;
  virtual TrainingBackend& training() = 0;

  // Devices. The defaults are for a back end that has none.

  /// The bytes that are still free there.
  [[nodiscard]] virtual std::optional<int64_t> device_memory() const { return std::nullopt; }
  /// An uninitialised tensor on the host, to be filled once, that `upload` sends fastest.
  virtual Tensor staging(DType dtype, const Shape& shape) { return empty(dtype, shape); }
  /// `x` where kernels work: itself, or a copy that travels while earlier ones run. No other call
  /// takes a tensor that waits on disk.
  virtual Tensor upload(const Tensor& x) { return x.host(); }
  /// `x` on the host, as a copy that travels while later kernels run. Only this back end may read
  /// it.
  virtual Tensor spill(const Tensor& x) { return x; }
  /// `x`, which will not be written again, for one thread. What products make of it may be kept.
  virtual Tensor unchanging(const Tensor& x) { return x; }
  /// Returns when the kernels called so far are done.
  virtual void wait() {}
  /// For all the ranks of a job at once, before they use their devices.
  virtual CommunicatorSetup link(const Bootstrap& /*ranks*/) { return {}; }

  // Moving data, of any element type.

  virtual void fill_zero(const Tensor& out) = 0;
  virtual void copy(const Tensor& x, const Tensor& out) = 0;
  /// Elements of 1, 2 or 4 bytes.
  virtual void transpose(const Tensor& x, const Tensor& out) = 0;
  /// out[i] = x[rows[i]].
  virtual void gather_rows(const Tensor& x, std::span<const int32_t> rows, const Tensor& out) = 0;
  /// The values of a dense or packed weight, rounded to the weight type of `out`.
  virtual void decode(const Weight& weight, const Tensor& out) = 0;
  /// The row-major index of the first NaN or infinity in a tensor of a float type.
  virtual std::optional<int64_t> find_non_finite(const Tensor& x) = 0;

  // Linear algebra.

  virtual void gemm(const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c) = 0;
  /// Independent ones, all of the same shapes and strides, and with no leeway.
  virtual void gemm_each(std::span<const Product> products, GemmOptions options) {
    for (const auto& [a, b, c] : products) gemm(a, b, options, c);
  }
  /// out = x weight^T + bias. The bias may be undefined. For a few tokens, integer codes may be
  /// multiplied by their scales in float32, with no rounding to QuantParams::decoded_type.
  virtual void linear(const Tensor& x, const Weight& weight, const Tensor& bias,
                      const Tensor& out) = 0;
  /// sum += x^T x on and below the diagonal. Entries above it become unspecified.
  virtual void syrk(const Tensor& x, const Tensor& sum) = 0;
  /// Replaces the lower triangle of `a` with L, where L L^T = a. Entries above it become
  /// unspecified. False, with `a` destroyed, if it is not positive definite.
  virtual bool cholesky(const Tensor& a) = 0;
  virtual std::vector<float> diagonal(const Tensor& a) = 0;
  /// out[i][j] = a[order[i]][order[j]] below the diagonal, and `diagonal` on it, for a symmetric
  /// `a` given by its lower triangle. Entries above the diagonal of both become unspecified.
  virtual void reorder_symmetric(const Tensor& a, std::span<const int32_t> order,
                                 std::span<const float> diagonal, const Tensor& out) = 0;
  /// trace(a b), for symmetric matrices given by their lower triangles.
  virtual double trace_product(const Tensor& a, const Tensor& b) = 0;
  /// out[i][j] = x[i][j] * rows[i] * columns[j]. Either list may be empty.
  virtual void scale(const Tensor& x, std::span<const float> rows, std::span<const float> columns,
                     const Tensor& out) = 0;
  /// Multiplies each run of `block` columns, a power of two, by Sylvester's matrix / sqrt(block).
  virtual void hadamard(const Tensor& x, int64_t block, const Tensor& out) = 0;
  /// `out` is [kSummaryRows, columns].
  virtual void summarize_columns(const Tensor& x, const Tensor& out) = 0;
  /// Either argument may be dense in any float type or packed.
  virtual Difference difference(const Weight& a, const Weight& b) = 0;

  // Layers.

  /// `out` may be `a`.
  virtual void add(const Tensor& a, const Tensor& b, const Tensor& out) = 0;
  /// Normalises each run of `gain.columns()` values on its own. The bias may be undefined.
  virtual void normalize(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                         const Tensor& bias, const Tensor& out) = 0;
  /// out = activation(x) * multiplier. The multiplier may be undefined.
  virtual void activate(Activation activation, const Tensor& x, const Tensor& multiplier,
                        const Tensor& out) = 0;
  /// A row of `rotation` holds that token's d/2 cosines, then its d/2 sines.
  virtual void rotate(const RotaryShape& shape, const Tensor& x, const Tensor& rotation,
                      const Tensor& out) = 0;
  /// Softmax attention, in memory linear in the length.
  virtual void attention(const AttentionShape& shape,
                         std::span<const AttentionSequence> sequences) = 0;
  virtual void delta_rule(const DeltaShape& shape, std::span<const DeltaSequence> sequences) = 0;

  // Logits.

  /// One score a row. With `reference` undefined, only the losses are set.
  virtual std::vector<TokenScore> score(const Tensor& logits, const Tensor& reference,
                                        std::span<const int32_t> targets) = 0;
  /// For each row, the token at which the cumulative softmax(logits / temperature) passes that
  /// row's draw from [0, 1). At temperature 0, the first largest logit.
  virtual std::vector<int32_t> sample(const Tensor& logits, float temperature,
                                      std::span<const double> draws) = 0;

  // Quantization. `x` has any weight type, and arithmetic follows Grid.

  /// Also takes I8.
  virtual Range range(const Tensor& x) = 0;
  /// Fills the scales and zero points of `out` so that each grid covers its part of `x`.
  virtual void cover_ranges(const Tensor& x, const QuantParams& out) = 0;
  /// The best range for each part, on a grid with no global scale. `out` has the type of `x`, and
  /// is [bands, 2 * groups]: each low end, then its high one. `importance` weighs the errors of
  /// each column, and may be empty.
  virtual void search_ranges(const Tensor& x, Grid grid, GroupShape part, const RangeSearch& search,
                             std::span<const float> importance, const Tensor& out) = 0;
  /// Fills the scales and zero points of `out`. Without a sweep, all back ends agree exactly.
  virtual void search_scales(const ScaleSearch& search, const QuantParams& out) = 0;
  /// Packs each value's nearest code. Whole bytes give I8 codes.
  virtual void encode(const Tensor& x, const QuantParams& params, BitLayout fields,
                      const Tensor& streams) = 0;
  /// Moves each value to its grid's nearest point. `out` has the type of `x`.
  virtual void fake_quantize(const Tensor& x, const QuantParams& params, const Tensor& out) = 0;
  /// I8 codes to and from the streams of a PackedWeight.
  virtual void pack(const Tensor& codes, BitLayout fields, const Tensor& streams) = 0;
  virtual void unpack(const Tensor& streams, BitLayout fields, const Tensor& codes) = 0;
  /// The placements of the weight's rows from `first_row` on, as the two tables of a SweepBlock.
  virtual void tabulate(const QuantParams& params, int64_t first_row, const Tensor& scales,
                        const Tensor& zero_points) = 0;
  /// Independent ones, all of the same shape.
  virtual void sweep(std::span<const SweepBlock> blocks) = 0;
};

/// Vectorised for the best instruction set that the processor has, and threaded.
std::unique_ptr<Backend> make_cpu_backend();

/// The ranks on a machine have a `place` each, from 0, and take the GPUs that CUDA shows in turn.
/// Throws MachineError, with the reason, if there is none to use or its kernels disagree with the
/// reference.
std::unique_ptr<Backend> make_cuda_backend(int place = 0);

/// Plain loops that define what each kernel means. Tests hold every other back end to it.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace burnish
