// Spreads the SIMD loops over threads. The more complex kernels have their own files.

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/cpu/rows.h"
#include "backend/cpu/threaded.h"
#include "backend/sparse_backend.h"
#include "backend/training_backend.h"

namespace burnish::cpu {
namespace {

// Calls `visit(begin, end, buffer)` on pieces of a row. The buffer has room for two pieces as
// floats, and stays in the first-level cache.
constexpr int64_t kPiece = 2048;
template <typename Visit>
void for_each_piece(int64_t columns, Visit visit) {
  alignas(64) std::array<float, 2 * kPiece> buffer;
  for (int64_t begin = 0; begin < columns; begin += kPiece) {
    visit(begin, std::min(begin + kPiece, columns), buffer.data());
  }
}

// Returns the index at which the running sum of `weights` passes `threshold`.
int32_t find_crossing(const float* weights, int64_t size, double threshold) {
  constexpr int64_t kRun = 64;
  int64_t index = 0;
  for (; index + kRun < size; index += kRun) {
    const float run = std::reduce(weights + index, weights + index + kRun);
    if (run > threshold) break;
    threshold -= run;
  }
  for (; index + 1 < size && weights[index] <= threshold; ++index) threshold -= weights[index];
  return static_cast<int32_t>(index);
}

// The side of the square tiles in which matrices are transposed.
constexpr int64_t kSide = 64;

// The tile goes through a local buffer, since rows a power of two apart would evict one another.
template <typename T>
void transpose_square(const Tensor& x, int64_t top, int64_t left, int64_t height, int64_t width,
                      const Tensor& out) {
  std::array<T, kSide * kSide> square;
  for (int64_t i = 0; i < height; ++i) {
    const T* row = x.row<T>(top + i) + left;
    for (int64_t j = 0; j < width; ++j) square[j * kSide + i] = row[j];
  }
  for (int64_t j = 0; j < width; ++j) {
    std::copy_n(&square[j * kSide], height, out.row<T>(left + j) + top);
  }
}

class CpuBackend final : public Backend {
 public:
  // The kFloat32 back end owns its 16-bit variant, and passes itself to it as `float32`.
  explicit CpuBackend(std::shared_ptr<Machine> machine, CpuBackend* float32 = nullptr)
      : machine_(std::move(machine)),
        compute_type_(float32 != nullptr ? ComputeType::kAny16Bit : ComputeType::kFloat32),
        float32_(float32 != nullptr ? float32 : this) {
    if (float32 == nullptr) int16_ = std::make_unique<CpuBackend>(machine_, this);
  }

  [[nodiscard]] std::string description() const override {
    return fmt::format("{}, {} threads, OpenBLAS kernel {}", machine_->vectors.instruction_set,
                       thread_count(), openblas_kernel());
  }

  Tensor empty(DType dtype, const Shape& shape) override { return machine_->empty(dtype, shape); }

  // Every slab repacks the Cholesky factor, so each thread takes many rows if the weight has
  // enough.
  [[nodiscard]] WorkSizes sizes() const override {
    constexpr int64_t kRowsForThread = 192;
    WorkSizes sizes{.sweep_slabs = thread_count()};
    sizes.sweep_rows = std::max(sizes.sweep_rows, kRowsForThread * sizes.sweep_slabs);
    return sizes;
  }

  Backend& with_compute_type(ComputeType type) override {
    return uses_int16(type) ? *float32_->int16_ : *float32_;
  }
  SparseBackend& sparse() override { return *sparse_; }
  TrainingBackend& training() override { return *training_; }

  void fill_zero(const Tensor& out) override {
    for_each_row(out, [&](int64_t i) { std::memset(out.row(i), 0, out.row_bytes()); });
  }

  void copy(const Tensor& x, const Tensor& out) override {
    for_each_row(x, [&](int64_t i) { std::memcpy(out.row(i), x.row(i), x.row_bytes()); });
  }

  void transpose(const Tensor& x, const Tensor& out) override {
    const int64_t across = ceil_div(x.columns(), kSide);
    const int64_t size = size_of(x.dtype());
    for_each_index(ceil_div(x.rows(), kSide) * across, 8, [&](int64_t task) {
      const int64_t top = task / across * kSide;
      const int64_t left = task % across * kSide;
      const int64_t height = std::min(kSide, x.rows() - top);
      const int64_t width = std::min(kSide, x.columns() - left);
      if (x.dtype() == DType::kF32) {
        machine_->tiles.transpose(reading(x).from(top, left), height, width,
                                  writing(out).from(left, top));
      } else if (size == 4) {
        transpose_square<uint32_t>(x, top, left, height, width, out);
      } else if (size == 2) {
        transpose_square<uint16_t>(x, top, left, height, width, out);
      } else {
        transpose_square<uint8_t>(x, top, left, height, width, out);
      }
    });
  }

  void gather_rows(const Tensor& x, std::span<const int32_t> rows, const Tensor& out) override {
    for_each_row(out, [&](int64_t i) { std::memcpy(out.row(i), x.row(rows[i]), x.row_bytes()); });
  }

  void decode(const Weight& weight, const Tensor& out) override {
    for_each_row(out, [&](int64_t i) {
      if (const auto* packed = std::get_if<PackedWeight>(&weight);
          packed != nullptr && !packed->params.table.defined()) {
        return machine_->codes.decode(*packed, i, 0, out.columns(), out.dtype(), out.row(i));
      }
      for_each_piece(out.columns(), [&](int64_t begin, int64_t end, float* buffer) {
        machine_->vectors.narrow(machine_->read_row(weight, i, begin, end, buffer), end - begin,
                                 out.dtype(), out.row<std::byte>(i) + begin * size_of(out.dtype()));
      });
    });
  }

  std::optional<int64_t> find_non_finite(const Tensor& x) override {
    std::vector<uint8_t> finite(x.rows());
    for_each_row(x, [&](int64_t i) {
      finite[i] = machine_->vectors.all_finite(x.dtype(), x.row(i), x.columns()) ? 1 : 0;
    });
    const int64_t row = std::find(finite.begin(), finite.end(), 0) - finite.begin();
    if (row == x.rows()) return std::nullopt;
    int64_t column = 0;
    while (std::isfinite(load_float(x.dtype(), x.row(row), column))) ++column;
    return row * x.columns() + column;
  }

  void gemm(const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c) override {
    options.compute_type = std::min(options.compute_type, compute_type_);
    cpu::gemm(*machine_, a, b, options, c);
  }

  void linear(const Tensor& x, const Weight& weight, const Tensor& bias,
              const Tensor& out) override {
    cpu::linear(*machine_, x, weight, bias, out, compute_type_);
  }

  void syrk(const Tensor& x, const Tensor& sum) override {
    cpu::syrk(*machine_, x, sum, compute_type_);
  }

  bool cholesky(const Tensor& a) override { return cpu::cholesky(*machine_, a); }

  std::vector<float> diagonal(const Tensor& a) override {
    std::vector<float> result(a.rows());
    for (int64_t i = 0; i < a.rows(); ++i) result[i] = a.row<float>(i)[i];
    return result;
  }

  void reorder_symmetric(const Tensor& a, std::span<const int32_t> order,
                         std::span<const float> diagonal, const Tensor& out) override {
    // With the upper triangle filled in, each row of the result comes from one row of `a`.
    const int64_t size = a.rows();
    for_each_index(ceil_div(size, kSide), 1, [&](int64_t strip) {
      const int64_t top = strip * kSide;
      const int64_t bottom = std::min(top + kSide, size);
      machine_->tiles.transpose(reading(a).from(top, 0), bottom - top, top,
                                writing(a).from(0, top));
      for (int64_t i = top; i < bottom; ++i) {
        for (int64_t j = top; j < i; ++j) a.row<float>(j)[i] = a.row<float>(i)[j];
      }
    });
    for_each_row(out, [&](int64_t i) {
      auto* row = out.row<float>(i);
      // Prefetching the whole row is faster than taking a cache miss on each of its lines.
      const float* source = a.row<float>(order[i]);
      for (int64_t j = 0; j < size; j += 16) __builtin_prefetch(source + j);
      for (int64_t j = 0; j < i; ++j) row[j] = source[order[j]];
      row[i] = diagonal[i];
      // Products run over whole tiles on the diagonal, and stale subnormals would slow them.
      std::fill(row + i + 1, row + std::min(size, i + 4 * kSide), 0.0F);
    });
  }

  double trace_product(const Tensor& a, const Tensor& b) override {
    return sum_rows(a.rows(), a.columns(), [&](int64_t i) {
      return 2.0 * machine_->vectors.dot(a.row<float>(i), b.row<float>(i), i) +
             double{a.row<float>(i)[i]} * b.row<float>(i)[i];
    });
  }

  void scale(const Tensor& x, std::span<const float> rows, std::span<const float> columns,
             const Tensor& out) override {
    for_each_row(x, [&](int64_t i) {
      machine_->vectors.scale_columns(x.row<float>(i), rows.empty() ? 1 : rows[i],
                                      columns.empty() ? nullptr : columns.data(), x.columns(),
                                      out.row<float>(i));
    });
  }

  void hadamard(const Tensor& x, int64_t block, const Tensor& out) override {
    const auto factor = static_cast<float>(1 / std::sqrt(block));
    for_each_row(x, [&](int64_t i) {
      machine_->vectors.scale_columns(x.row<float>(i), factor, nullptr, x.columns(),
                                      out.row<float>(i));
      machine_->vectors.hadamard(block, x.columns(), out.row<float>(i));
    });
  }

  void summarize_columns(const Tensor& x, const Tensor& out) override {
    const GroupShape strip{.columns = 64};
    const int64_t strips = ceil_div(x.columns(), strip.columns);
    for_each_index(strips, grain_for(strip.columns * x.rows()), [&](int64_t i) {
      machine_->vectors.summarize_columns(strip.of(x, 0, i), strip.of(out, 0, i));
    });
  }

  Difference difference(const Weight& a, const Weight& b) override {
    return sum_rows(output_width(a), input_width(a), [&](int64_t i) {
      Difference row;
      for_each_piece(input_width(a), [&](int64_t begin, int64_t end, float* buffer) {
        row += machine_->vectors.difference(machine_->read_row(a, i, begin, end, buffer),
                                            machine_->read_row(b, i, begin, end, buffer + kPiece),
                                            end - begin);
      });
      return row;
    });
  }

  void add(const Tensor& a, const Tensor& b, const Tensor& out) override {
    for_each_row(out, [&](int64_t i) {
      machine_->vectors.add(a.row<float>(i), b.row<float>(i), out.columns(), out.row<float>(i));
    });
  }

  void normalize(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                 const Tensor& bias, const Tensor& out) override {
    for_each_row(x, [&](int64_t i) {
      for (int64_t j = 0; j < x.columns(); j += gain.columns()) {
        machine_->vectors.normalize(kind, epsilon, x.row<float>(i) + j, gain.row<float>(0),
                                    row_or_null(bias, 0), gain.columns(), out.row<float>(i) + j);
      }
    });
  }

  void activate(Activation activation, const Tensor& x, const Tensor& multiplier,
                const Tensor& out) override {
    for_each_row(x, [&](int64_t i) {
      machine_->vectors.activate(activation, x.row<float>(i), row_or_null(multiplier, i),
                                 x.columns(), out.row<float>(i));
    });
  }

  void rotate(const RotaryShape& shape, const Tensor& x, const Tensor& rotation,
              const Tensor& out) override {
    const auto rotate_head =
        shape.interleaved ? machine_->vectors.rotate_neighbours : machine_->vectors.rotate;
    for_each_row(x, [&](int64_t i) {
      if (rotation.columns() < shape.head_dim) std::memcpy(out.row(i), x.row(i), x.row_bytes());
      for (int64_t j = shape.start; j < x.columns(); j += shape.head_dim)
        rotate_head(x.row<float>(i) + j, rotation.row<float>(i), rotation.columns(),
                    out.row<float>(i) + j);
    });
  }

  void recurrence(const RecurrenceShape& shape,
                  std::span<const RecurrenceSequence> sequences) override {
    cpu::recurrence(*machine_, shape, sequences);
  }

  void convolve(const Tensor& x, const Tensor& taps, const Tensor& bias,
                const Tensor& out) override {
    for_each_row(out, [&](int64_t i) {
      machine_->thin.convolve(reading(x).from(i, 0), reading(taps), taps.rows(),
                              row_or_null(bias, 0), out.columns(), out.row<float>(i));
    });
  }

  void mix_runs(int64_t width, const Tensor& weights, bool transposed, const Tensor& x,
                const Tensor& out) override {
    const int64_t inputs = x.columns() / width;
    const int64_t outputs = out.columns() / width;
    parallel_for(x.rows(), grain_for(x.columns() * outputs), [&](int64_t begin, int64_t end) {
      std::vector<float> own(inputs);
      for (int64_t i = begin; i < end; ++i) {
        for (int64_t run = 0; run < outputs; ++run) {
          for (int64_t k = 0; k < inputs; ++k)
            own[k] = weights.row<float>(i)[transposed ? k * outputs + run : run * inputs + k];
          machine_->thin.weighted_sum({x.row<float>(i), width}, inputs, own.data(), width,
                                      out.row<float>(i) + run * width);
        }
      }
    });
  }

  void dot_runs(int64_t width, const Tensor& a, const Tensor& b, const Tensor& out) override {
    const int64_t runs = b.columns() / width;
    for_each_row(a, [&](int64_t i) {
      for (int64_t run = 0; run < a.columns() / width; ++run)
        machine_->thin.dots({b.row<float>(i), width}, runs, a.row<float>(i) + run * width, width,
                            out.row<float>(i) + run * runs);
    });
  }

  void reduce_runs(int64_t width, Reduction reduction, const Tensor& x,
                   const Tensor& out) override {
    for_each_row(x, [&](int64_t i) {
      machine_->thin.reduce({x.row<float>(i), width}, x.columns() / width, reduction, width,
                            {out.row<float>(i), width});
    });
  }

  void attention(const AttentionShape& shape,
                 std::span<const AttentionSequence> sequences) override {
    cpu::attention(*machine_, shape, sequences);
  }

  std::vector<TokenScore> score(const Tensor& logits, const Tensor& reference,
                                std::span<const int32_t> targets) override {
    std::vector<TokenScore> scores(logits.rows());
    for_each_row(logits, [&](int64_t i) {
      scores[i] = machine_->vectors.score(logits.row<float>(i), row_or_null(reference, i),
                                          logits.columns(), targets[i]);
    });
    return scores;
  }

  std::vector<int32_t> sample(const Tensor& logits, float temperature,
                              std::span<const double> draws) override {
    const int64_t size = logits.columns();
    std::vector<int32_t> tokens(logits.rows());
    for_each_row(logits, [&](int64_t i) {
      const float* row = logits.row<float>(i);
      if (!std::isfinite(1 / temperature)) {
        tokens[i] = machine_->vectors.arg_max(row, size);
      } else {
        const Tensor scratch = machine_->scratch(1, size);
        auto* weights = scratch.row<float>(0);
        const float total = machine_->vectors.exponentiate(1 / temperature, row, size, weights);
        tokens[i] = find_crossing(weights, size, draws[i] * total);
      }
    });
    return tokens;
  }

  Range range(const Tensor& x) override {
    return sum_rows(x.rows(), x.columns(), [&](int64_t i) { return machine_->codes.range(x, i); });
  }

  void min_max_params(const Tensor& x, const QuantParams& out) override {
    if (out.scales.rows() == 1 && out.groups() == 1)
      return out.set(0, 0, out.format().min_max(range(x), x.dtype()));
    for_each_index(out.scales.rows(), grain_for(out.group_shape.rows * x.columns()),
                   [&](int64_t scale_row) { machine_->codes.min_max_params(x, scale_row, out); });
  }

  void search_ranges(const Tensor& x, Grid grid, GroupShape group_shape, const RangeSearch& search,
                     std::span<const float> importance, const Tensor& out) override {
    const int64_t groups = out.columns() / 2;
    for_each_index(out.rows() * groups, 1, [&](int64_t i) {
      const int64_t group = i % groups;
      const Range range = machine_->search.range(
          group_shape.of(x, i / groups, group), grid, search,
          importance.empty() ? nullptr : &importance[group * group_shape.columns]);
      store_float(x.dtype(), out.row(i / groups), 2 * group, range.low);
      store_float(x.dtype(), out.row(i / groups), 2 * group + 1, range.high);
    });
  }

  void search_scales(const ScaleSearch& search, const QuantParams& out) override {
    const int64_t work = search.weights.columns() * search.trials.count;
    for_each_index(search.weights.rows(), grain_for(work),
                   [&](int64_t row) { machine_->search.scales(search, row, out); });
  }

  void encode(const Tensor& x, const QuantParams& params, BitLayout layout,
              const Tensor& packed_codes) override {
    if (layout == kWholeBytes && packed_codes.row_bytes() == x.columns()) {
      return for_each_row(
          x, [&](int64_t i) { machine_->codes.encode(x, i, params, packed_codes.row<int8_t>(i)); });
    }
    parallel_for(x.rows(), grain_for(x.columns()), [&](int64_t begin, int64_t end) {
      const Tensor codes = empty(DType::kI8, {x.columns()});
      for (int64_t i = begin; i < end; ++i) {
        machine_->codes.encode(x, i, params, codes.row<int8_t>(0));
        machine_->codes.pack(codes.row<int8_t>(0), x.columns(), layout,
                             std::span(packed_codes.row<uint8_t>(i), packed_codes.row_bytes()));
      }
    });
  }

  void fake_quantize(const Tensor& x, const QuantParams& params, const Tensor& out) override {
    for_each_row(x, [&](int64_t i) { machine_->codes.fake_quantize(x, i, params, out.row(i)); });
  }

  void pack(const Tensor& codes, BitLayout layout, const Tensor& packed_codes) override {
    for_each_row(codes, [&](int64_t i) {
      machine_->codes.pack(codes.row<int8_t>(i), codes.columns(), layout,
                           std::span(packed_codes.row<uint8_t>(i), packed_codes.row_bytes()));
    });
  }

  void unpack(const Tensor& packed_codes, BitLayout layout, const Tensor& codes) override {
    for_each_row(codes, [&](int64_t i) {
      machine_->codes.unpack(packed_codes.row<uint8_t>(i), codes.columns(), layout,
                             codes.row<int8_t>(i));
    });
  }

  void tabulate(const QuantParams& params, int64_t first_row, const Tensor& scales,
                const Tensor& zero_points) override {
    for_each_row(scales, [&](int64_t group) {
      for (int64_t i = 0; i < scales.columns(); ++i) {
        const GroupParams group_params =
            params.at((first_row + i) / params.group_shape.rows, group);
        scales.row<float>(group)[i] = group_params.scale;
        zero_points.row<float>(group)[i] = group_params.zero;
      }
    });
  }

  void sweep(std::span<const SweepBlock> blocks) override {
    const int64_t width = machine_->codes.sweep_width;
    for (const SweepBlock& block : blocks) {
      for_each_index(ceil_div(block.weights.columns(), width), 2,
                     [&](int64_t task) { machine_->codes.sweep(block, task * width); });
    }
  }

 private:
  std::shared_ptr<Machine> machine_;
  ComputeType compute_type_;
  CpuBackend* float32_;
  std::unique_ptr<CpuBackend> int16_;
  std::unique_ptr<SparseBackend> sparse_ = make_sparse_backend();
  std::unique_ptr<TrainingBackend> training_ = make_training_backend(*machine_);
};

}  // namespace

}  // namespace burnish::cpu

std::unique_ptr<burnish::Backend> burnish::make_cpu_backend() {
  return std::make_unique<cpu::CpuBackend>(std::make_shared<cpu::Machine>());
}
