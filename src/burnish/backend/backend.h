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

/// An elementwise activation function.
struct Activation {
  enum Kind {
    kSilu,
    kGelu,
    kGeluTanh,
    kRelu,
    kIdentity,
    kSigmoid,
    kSoftCap,       // limit * tanh(x / limit).
    kClamp,         // clamp(x, -limit, limit) + shift.
    kCappedSwish,   // g * sigmoid(kSwishGain * g), with g = min(x, limit).
    kCappedSilu,    // min(silu(x), limit).
    kSiluOfCapped,  // silu(min(x, limit)).
    kReciprocal,    // 1 / (x + shift).
    kSignedRoot,    // sign(x) * sqrt(max(|x|, limit)).
    kReluSquared,
    kSoftplus,
    kExp,  // 0 below kMinExponent, which avoids subnormals, and constant above kMaxExponent.
  };
  static constexpr float kSwishGain = 1.702F;
  static constexpr float kMinExponent = -60;
  static constexpr float kMaxExponent = 80;

  // NOLINTNEXTLINE(google-explicit-constructor): most activations need only their kind.
  constexpr Activation(Kind kind = kSilu, float limit = 0, float shift = 0)
      : kind(kind), limit(limit), shift(shift) {}

  Kind kind;
  float limit;
  float shift;
};

/// Says which d values of each head the rotary embedding rotates, and how they are paired.
struct RotaryShape {
  int64_t head_dim = 0;
  int64_t start = 0;         // The index in the head of the first rotated value.
  bool interleaved = false;  // Pair i is (2i, 2i + 1), and not (i, i + d/2).
};

enum class Reduction { kSum, kMax };

/// The precision to which the operands of matrix products may be rounded, from finest to coarsest.
/// Tensors and sums are F32 under every type. A back end may always be more exact than it is asked
/// to be; `cpu::uses_int16` and `cuda::bf16_terms` say what each one does.
enum class ComputeType {
  /// No rounding that matters to a model's outputs. A GPU emulates this on tensor cores, with
  /// operands of 16 significant bits (BF16x3), unless a `gemm` asks for kFloat32 in its options.
  kFloat32,
  /// BF16, where the back end has BF16 products. This is how llm-compressor calibrates on a GPU.
  kBFloat16,
  /// The fastest 16-bit format: BF16 on a GPU, or scaled 16-bit integers on x86. No row or column
  /// moves by more than 2^-8 of its norm, but small values beside an outlier may lose their digits.
  kAny16Bit,
};

/// The options of c = alpha * a b, or c += alpha * a b. Either operand may be transposed first.
struct GemmOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;
  /// The coarsest type that this product tolerates. The back end's own compute type also limits the
  /// rounding, so the finer of the two applies.
  ComputeType compute_type = ComputeType::kFloat32;
  float alpha = 1;
};

/// The operands and result of one product in a batched GEMM.
struct Product {
  Tensor a;
  Tensor b;
  Tensor c;
};

/// The biases that one attention head adds to its scaled scores.
struct HeadBias {
  float slope = 0;         // ALiBi: subtracted from a score once for each position of distance.
  float sink = -INFINITY;  // An attention sink: the score of an extra key whose value is zero.
};

struct AttentionShape {
  int64_t heads = 0;
  int64_t kv_heads = 0;  // Divides `heads`. Consecutive query heads share a KV head.
  int64_t head_dim = 0;
  float scale = 0;     // Multiplies the scores.
  int64_t window = 0;  // The sliding window in keys, the query's own included; 0 for none.
  float cap = 0;       // The limit of a tanh soft cap on the scaled scores; 0 for none.
  std::vector<HeadBias> biases;  // One for each head, or empty.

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
  /// Whether queries also attend to later keys. There may then be fewer keys than queries.
  bool bidirectional = false;
};

/// A linear recurrence with a matrix S as each head's state. For each token and value head:
///
///   S = decay * S
///   residual = value - key S under the delta rule, and otherwise the value itself
///   S += key^T * strength * residual
///   out = query S
///
/// With the delta rule, this is Gated DeltaNet (arXiv 2412.06464) or Kimi's delta attention (arXiv
/// 2510.26692). Without it, it is Mamba2 (arXiv 2405.21060).
struct RecurrenceShape {
  /// A head has one decay, one for each row of S, or one for each column.
  enum Decays { kPerHead, kPerKeyChannel, kPerValueChannel };

  int64_t key_heads = 0;
  /// A multiple of `key_heads`. Consecutive value heads share a key head.
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  bool delta_rule = true;
  Decays decays = kPerHead;

  [[nodiscard]] constexpr int64_t key_head(int64_t value_head) const {
    return value_head / (value_heads / key_heads);
  }
  [[nodiscard]] constexpr int64_t decays_per_head() const {
    return decays == kPerHead ? 1 : (decays == kPerKeyChannel ? key_dim : value_dim);
  }
  /// Returns the index, among a token's decays, of the one for an element of a head's state.
  [[nodiscard]] constexpr int64_t decay_index(int64_t head, int64_t row, int64_t column) const {
    return head * decays_per_head() +
           (decays == kPerHead ? 0 : (decays == kPerKeyChannel ? row : column));
  }
};

/// One sequence of a recurrence.
struct RecurrenceSequence {
  Tensor queries;    // [tokens, key_heads * key_dim]
  Tensor keys;       // Like `queries`.
  Tensor values;     // [tokens, value_heads * value_dim]
  Tensor decays;     // [tokens, value_heads * decays_per_head], from 0 to 1.
  Tensor strengths;  // [tokens, value_heads]
  Tensor state;      // [value_heads * key_dim, value_dim]: each head's S, which is updated.
  Tensor out;        // Like `values`.
  Tensor residuals;  // An output like `values`. It may be undefined.
};

/// A block of columns in GPTQ's sweep; `algorithms/solvers/column_sweep.h` has the mathematics.
/// Matrices are transposed, so row j holds a column of the weight. Rows are rounded from last to
/// first.
struct SweepBlock {
  static constexpr int64_t kMaxColumns = 32;

  Tensor weights;                   // [n, out]. Replaced by the rounding errors, w - q.
  Tensor corrections;               // [n, out]. The sum of error_i * factor_ij over earlier blocks.
  Tensor factor;                    // [n, n], lower triangular.
  Tensor scales;                    // [groups, out].
  Tensor zero_points;               // [groups, out]. They need not be integers.
  std::span<const int32_t> groups;  // The group index of each of the n columns.
  Grid grid;
  DType decoded_type = DType::kF32;  // The type that dequantized values are rounded to.
  Tensor codes;                      // I8 [n, out], the result.
  bool keeps_zeros = false;          // Whether a zero weight stays zero, whatever its correction.
};

/// The metrics of one predicted token. Losses are negative log-probabilities of the target.
struct TokenScore {
  double loss = 0;
  double reference_loss = 0;
  double kl = 0;        // KL(reference || model).
  bool agrees = false;  // Whether both models have the same top-1 token.
};

/// The elementwise difference between tensors a and b.
struct Difference {
  double error = 0;    // The sum of (a - b)^2.
  double norm = 0;     // The sum of a^2.
  double largest = 0;  // The largest |a - b|.
  int64_t count = 0;   // The number of elements where a != b.

  /// Returns the relative error in the Frobenius norm, |a - b| / |a|.
  [[nodiscard]] double relative() const { return error == 0 ? 0 : std::sqrt(error / norm); }

  constexpr Difference& operator+=(const Difference& other) {
    error += other.error;
    norm += other.norm;
    largest = std::max(largest, other.largest);
    count += other.count;
    return *this;
  }
};

/// The rows of `summarize_columns`: minimum, maximum, sum of magnitudes and sum of squares.
enum ColumnSummary { kLeast, kGreatest, kMagnitudes, kSquares, kSummaryRows };

/// The grid search of an MSE observer. Each candidate is the min-max range times a factor, and the
/// first candidate with the least sum of |error|^norm is chosen.
struct RangeSearch {
  std::vector<float> factors;  // If empty, the min-max range is kept.
  float expand = 1;            // Multiplies the range before each factor does.
  float norm = 2;
  /// Also weights each error by hypot(value, largest magnitude in its group).
  bool by_magnitude = false;

  bool operator==(const RangeSearch&) const = default;

  [[nodiscard]] Range candidate(Range range, int64_t index, DType dtype) const {
    return range.scaled(expand, dtype).scaled(factors[index], dtype);
  }
};

/// The arguments of `search_scales`, which finds each group's first trial with the least error.
/// Groups must be one row high, and must divide the row evenly.
struct ScaleSearch {
  static constexpr int64_t kMaxSwept = 128;

  ScaleTrials trials;
  Tensor weights;
  std::span<const float> importance;  // The weight of each column's error. May be empty.
  /// If these are defined, each row is one group, and its error is the loss left by a column sweep
  /// over it. They are as in SweepBlock, except that the corrections are laid out like `weights`.
  Tensor corrections;
  Tensor factor;
};

/// How much work a back end needs in one call or task to be efficient. The defaults suit a CPU's
/// caches.
struct WorkSizes {
  int64_t batch_tokens = 1024;
  /// The rows of a weight that are swept at once. Rows are independent.
  int64_t sweep_rows = 960;
  int64_t sweep_slabs = 1;  // The number of threads among which those rows are divided.
  /// The capacity of a SweepQueue, in elements of the queued weights and their Cholesky factors.
  int64_t queued_elements = 0;
  /// The elements in a slab of a weight that one thread reads, quantizes and writes.
  int64_t slab_elements = 1 << 18;
  int64_t attention_rows = 96;  // The queries in one tile of attention's backward pass.
  /// The widest head that Backend::attention takes. Wider heads run as separate matrix products.
  int64_t attention_head_dim = INT64_MAX;

  /// Returns the size of the largest weight, with its Cholesky factor, that a SweepQueue accepts.
  [[nodiscard]] int64_t queued_weight_elements() const { return queued_elements / 4; }
  /// Returns the largest number of logits to hold at once.
  [[nodiscard]] int64_t logit_values() const { return batch_tokens << 14; }
};

class SparseBackend;
class TrainingBackend;

/// The kernels that everything else is built on. They are coarse, so that one call is worth
/// spreading over a device, and they trust their arguments: `ops/` checks shapes and allocates.
///
/// Tensors are F32 unless stated, and rows may be strided. Outputs come last and do not overlap
/// inputs. For one back end on one machine, results do not depend on the number of threads.
///
/// A back end may have a device with its own memory. Its kernels are then asynchronous. They also
/// accept host tensors, at the cost of a copy in each call.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Describes the hardware, for logs and benchmarks.
  [[nodiscard]] virtual std::string description() const = 0;
  /// Allocates an uninitialised tensor.
  virtual Tensor empty(DType dtype, const Shape& shape) = 0;
  [[nodiscard]] virtual WorkSizes sizes() const { return {}; }
  /// Returns this back end with another compute type for `linear`, `syrk`, `attention` and `gemm`.
  /// The result shares the device and memory, and lives as long as the original back end, whose
  /// compute type is kFloat32. Types that map to the same arithmetic give the same object.
  virtual Backend& with_compute_type(ComputeType /*type*/) { return *this; }
  /// The kernels for sparsity and for training, which have headers of their own.
  virtual SparseBackend& sparse() = 0;
  virtual TrainingBackend& training() = 0;

  // Device memory. The defaults are for a back end that runs on the host.

  /// Returns the free bytes on the device, or nullopt if there is no device.
  [[nodiscard]] virtual std::optional<int64_t> device_memory() const { return std::nullopt; }
  /// Allocates an uninitialised host tensor that `upload` copies fastest (pinned memory on a GPU).
  /// The caller fills it only once.
  virtual Tensor staging(DType dtype, const Shape& shape) { return empty(dtype, shape); }
  /// Returns `x` where the kernels run: `x` itself, or an asynchronous copy that overlaps earlier
  /// kernels. This is the only call that accepts a tensor that has been offloaded to disk.
  virtual Tensor upload(const Tensor& x) { return x.host(); }
  /// Offloads `x` to the host with an asynchronous copy that overlaps later kernels. Only this back
  /// end may read the result.
  virtual Tensor spill(const Tensor& x) { return x; }
  /// Returns an alias of `x` that caches its conversion to the compute type, so that several
  /// products on one input (q, k and v) convert it once. The cache lives as long as the alias.
  /// Nothing may write to `x` afterwards, and only one thread may use the alias.
  virtual Tensor with_cast_cache(const Tensor& x) { return x; }
  /// Blocks until the kernels submitted so far have finished.
  virtual void wait() {}
  /// Connects the devices of a job's ranks. Every rank must call this before it uses its device.
  virtual CommunicatorSetup link(const Bootstrap& /*ranks*/) { return {}; }

  // Data movement, for any element type.

  virtual void fill_zero(const Tensor& out) = 0;
  virtual void copy(const Tensor& x, const Tensor& out) = 0;
  /// The elements must have 1, 2 or 4 bytes.
  virtual void transpose(const Tensor& x, const Tensor& out) = 0;
  /// out[i] = x[rows[i]].
  virtual void gather_rows(const Tensor& x, std::span<const int32_t> rows, const Tensor& out) = 0;
  /// Dequantizes or converts a weight to the weight type of `out`.
  virtual void decode(const Weight& weight, const Tensor& out) = 0;
  /// Returns the row-major index of the first NaN or infinity in a tensor of a float type.
  virtual std::optional<int64_t> find_non_finite(const Tensor& x) = 0;

  // Linear algebra.

  virtual void gemm(const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c) = 0;
  /// A batched GEMM. The products are independent, and all have the same shapes and strides. The
  /// compute type in `options` must be kFloat32.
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
  /// unspecified. Returns false, with `a` destroyed, if `a` is not positive definite.
  virtual bool cholesky(const Tensor& a) = 0;
  virtual std::vector<float> diagonal(const Tensor& a) = 0;
  /// out[i][j] = a[order[i]][order[j]] below the diagonal, and `diagonal` on it, for a symmetric
  /// `a` given by its lower triangle. Entries above the diagonal of both become unspecified.
  virtual void reorder_symmetric(const Tensor& a, std::span<const int32_t> order,
                                 std::span<const float> diagonal, const Tensor& out) = 0;
  /// Returns trace(a b), for symmetric matrices given by their lower triangles.
  virtual double trace_product(const Tensor& a, const Tensor& b) = 0;
  /// out[i][j] = x[i][j] * rows[i] * columns[j]. Either list may be empty.
  virtual void scale(const Tensor& x, std::span<const float> rows, std::span<const float> columns,
                     const Tensor& out) = 0;
  /// Multiplies each run of `block` columns, a power of two, by the Hadamard matrix / sqrt(block).
  virtual void hadamard(const Tensor& x, int64_t block, const Tensor& out) = 0;
  /// Computes the ColumnSummary statistics. `out` is [kSummaryRows, columns].
  virtual void summarize_columns(const Tensor& x, const Tensor& out) = 0;
  /// Compares two weights. Either may be packed, or dense in any float type.
  virtual Difference difference(const Weight& a, const Weight& b) = 0;

  // Layers.

  /// out = a + b. `out` may be `a`.
  virtual void add(const Tensor& a, const Tensor& b, const Tensor& out) = 0;
  /// Normalises each run of `gain.columns()` values on its own. The bias may be undefined.
  virtual void normalize(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                         const Tensor& bias, const Tensor& out) = 0;
  /// out = activation(x) * multiplier. The multiplier may be undefined.
  virtual void activate(Activation activation, const Tensor& x, const Tensor& multiplier,
                        const Tensor& out) = 0;
  /// Applies rotary embeddings. A row of `rotation` holds a token's d/2 cosines, then its d/2
  /// sines.
  virtual void rotate(const RotaryShape& shape, const Tensor& x, const Tensor& rotation,
                      const Tensor& out) = 0;
  /// Computes softmax attention, in memory that is linear in the sequence length.
  virtual void attention(const AttentionShape& shape,
                         std::span<const AttentionSequence> sequences) = 0;
  virtual void recurrence(const RecurrenceShape& shape,
                          std::span<const RecurrenceSequence> sequences) = 0;
  /// A depthwise convolution over the rows: out[i] = bias + the sum of taps[t] * x[i + t]. The bias
  /// may be undefined.
  virtual void convolve(const Tensor& x, const Tensor& taps, const Tensor& bias,
                        const Tensor& out) = 0;

  // These treat each row as a small matrix, whose own rows are runs of `width` values.

  /// out = weights x, for each row. A row of `weights` is [runs of out, runs of x], or the reverse
  /// if it is `transposed`.
  virtual void mix_runs(int64_t width, const Tensor& weights, bool transposed, const Tensor& x,
                        const Tensor& out) = 0;
  /// out = a b^T, for each row.
  virtual void dot_runs(int64_t width, const Tensor& a, const Tensor& b, const Tensor& out) = 0;
  /// Sets every run of `out` to the elementwise sum or maximum of the runs of `x`.
  virtual void reduce_runs(int64_t width, Reduction reduction, const Tensor& x,
                           const Tensor& out) = 0;

  // Logits.

  /// Returns one score for each row. If `reference` is undefined, only `loss` is set.
  virtual std::vector<TokenScore> score(const Tensor& logits, const Tensor& reference,
                                        std::span<const int32_t> targets) = 0;
  /// Samples a token for each row: the one at which the cumulative softmax(logits / temperature)
  /// passes that row's draw from [0, 1). At temperature 0, it takes the first largest logit.
  virtual std::vector<int32_t> sample(const Tensor& logits, float temperature,
                                      std::span<const double> draws) = 0;

  // Quantization. `x` has any weight type, and arithmetic follows Grid and ScaleFormat.

  /// Returns the range of the whole tensor, which may also be I8.
  virtual Range range(const Tensor& x) = 0;
  /// Fills `out` with the min-max scale and zero point of each group of `x`.
  virtual void min_max_params(const Tensor& x, const QuantParams& out) = 0;
  /// Finds the best range for each group, on a grid with no global scale. `out` has the type of `x`
  /// and the shape [scale rows, 2 * groups], with each low end followed by its high end.
  /// `importance` weights the error of each column, and may be empty.
  virtual void search_ranges(const Tensor& x, Grid grid, GroupShape group_shape,
                             const RangeSearch& search, std::span<const float> importance,
                             const Tensor& out) = 0;
  /// Fills the scales and zero points of `out`. Without a sweep, all back ends agree exactly.
  virtual void search_scales(const ScaleSearch& search, const QuantParams& out) = 0;
  /// Rounds each value to its nearest code and packs the codes. kWholeBytes gives plain I8 codes.
  virtual void encode(const Tensor& x, const QuantParams& params, BitLayout layout,
                      const Tensor& packed_codes) = 0;
  /// Quantizes and dequantizes each value. `out` has the type of `x`.
  virtual void fake_quantize(const Tensor& x, const QuantParams& params, const Tensor& out) = 0;
  /// These convert between I8 codes and the packed codes of a PackedWeight.
  virtual void pack(const Tensor& codes, BitLayout layout, const Tensor& packed_codes) = 0;
  virtual void unpack(const Tensor& packed_codes, BitLayout layout, const Tensor& codes) = 0;
  /// Writes the scales and zero points of the weight's rows from `first_row` on as the two F32
  /// [groups, rows] tables of a SweepBlock.
  virtual void tabulate(const QuantParams& params, int64_t first_row, const Tensor& scales,
                        const Tensor& zero_points) = 0;
  /// Sweeps several independent blocks, which all have the same shape.
  virtual void sweep(std::span<const SweepBlock> blocks) = 0;
};

/// Makes the threaded CPU back end, vectorised for the best instruction set that the CPU has.
std::unique_ptr<Backend> make_cpu_backend();

/// Makes the CUDA back end on GPU number `local_rank`, modulo the number of visible GPUs. Throws
/// MachineError, with the reason, if there is no usable GPU or its kernels fail the self-check.
std::unique_ptr<Backend> make_cuda_backend(int local_rank = 0);

/// Makes the back end of plain loops that defines each kernel. Tests compare the others with it.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace burnish
