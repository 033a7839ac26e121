// Spreads the SIMD loops over threads. Kernels with more to them than that have their own files.

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/backend.h"
#include "backend/cpu/attention.h"
#include "backend/cpu/cholesky.h"
#include "backend/cpu/products.h"
#include "backend/cpu/rearrange.h"
#include "base/threads.h"

namespace burnish {
namespace {

template <typename Visit>
void for_each_row(const Tensor& x, Visit visit) {
  parallel_for(x.rows(), grain_for(x.columns()), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) visit(i);
  });
}

const float* row_or_null(const Tensor& x, int64_t row) {
  return x.defined() ? x.row<float>(row) : nullptr;
}

// The index at which the running sum of `weights` passes `threshold`.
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

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] std::string description() const override {
    return fmt::format("{}, {} threads, OpenBLAS kernel {}", machine_.vectors.instruction_set,
                       thread_count(), cpu::openblas_kernel());
  }

  Tensor empty(DType dtype, const Shape& shape) override { return machine_.empty(dtype, shape); }

  void fill_zero(const Tensor& out) override {
    for_each_row(out, [&](int64_t i) { std::memset(out.row(i), 0, out.row_bytes()); });
  }

  void copy(const Tensor& x, const Tensor& out) override {
    for_each_row(x, [&](int64_t i) { std::memcpy(out.row(i), x.row(i), x.row_bytes()); });
  }

  void transpose(const Tensor& x, const Tensor& out) override { cpu::transpose(machine_, x, out); }

  void gather_rows(const Tensor& x, std::span<const int32_t> rows, const Tensor& out) override {
    for_each_row(out, [&](int64_t i) { std::memcpy(out.row(i), x.row(rows[i]), x.row_bytes()); });
  }

  void decode(const Weight& weight, const Tensor& out) override {
    for_each_row(out, [&](int64_t i) {
      const float* row = machine_.read_row(weight, i, 0, out.columns(), out.row<float>(i));
      if (row != out.row(i)) std::memcpy(out.row(i), row, out.row_bytes());
    });
  }

  std::optional<int64_t> find_non_finite(const Tensor& x) override {
    std::vector<uint8_t> finite(x.rows());
    for_each_row(x, [&](int64_t i) {
      finite[i] = machine_.vectors.all_finite(x.dtype(), x.row(i), x.columns()) ? 1 : 0;
    });
    const int64_t row = std::find(finite.begin(), finite.end(), 0) - finite.begin();
    if (row == x.rows()) return std::nullopt;
    int64_t column = 0;
    while (std::isfinite(load_float(x.dtype(), x.row(row), column))) ++column;
    return row * x.columns() + column;
  }

  void gemm(const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c) override {
    cpu::gemm(machine_, a, b, options, c);
  }

  void linear(const Tensor& x, const Weight& weight, const Tensor& bias,
              const Tensor& out) override {
    cpu::linear(machine_, x, weight, bias, out);
  }

  void syrk(const Tensor& x, const Tensor& sum) override { cpu::syrk(machine_, x, sum); }

  bool cholesky(const Tensor& a) override { return cpu::cholesky(machine_, a); }

  std::vector<float> diagonal(const Tensor& a) override {
    std::vector<float> result(a.rows());
    for (int64_t i = 0; i < a.rows(); ++i) result[i] = a.row<float>(i)[i];
    return result;
  }

  void reorder_symmetric(const Tensor& a, std::span<const int32_t> order,
                         std::span<const float> diagonal, const Tensor& out) override {
    cpu::reorder_symmetric(machine_, a, order, diagonal, out);
  }

  SquaredError squared_error(const Weight& a, const Weight& b) override {
    const int64_t width = input_width(a);
    std::vector<SquaredError> rows(output_width(a));
    for_each_weight_row(a, [&](int64_t i, const float* row, float* spare) {
      rows[i] =
          machine_.vectors.squared_error(row, machine_.read_row(b, i, 0, width, spare), width);
    });
    SquaredError total;
    for (const SquaredError& row : rows) total += row;
    return total;
  }

  void add(const Tensor& a, const Tensor& b, const Tensor& out) override {
    for_each_row(out, [&](int64_t i) {
      machine_.vectors.add(a.row<float>(i), b.row<float>(i), out.columns(), out.row<float>(i));
    });
  }

  void normalize(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                 const Tensor& bias, const Tensor& out) override {
    for_each_row(x, [&](int64_t i) {
      for (int64_t j = 0; j < x.columns(); j += gain.columns()) {
        machine_.vectors.normalize(kind, epsilon, x.row<float>(i) + j, gain.row<float>(0),
                                   row_or_null(bias, 0), gain.columns(), out.row<float>(i) + j);
      }
    });
  }

  void activate(Activation activation, const Tensor& x, const Tensor& multiplier,
                const Tensor& out) override {
    for_each_row(x, [&](int64_t i) {
      machine_.vectors.activate(activation, x.row<float>(i), row_or_null(multiplier, i),
                                x.columns(), out.row<float>(i));
    });
  }

  void rotate(const Tensor& x, const Tensor& rotation, const Tensor& out) override {
    for_each_row(x, [&](int64_t i) {
      for (int64_t j = 0; j < x.columns(); j += rotation.columns()) {
        machine_.vectors.rotate(x.row<float>(i) + j, rotation.row<float>(i), rotation.columns(),
                                out.row<float>(i) + j);
      }
    });
  }

  void attention(const AttentionShape& shape,
                 std::span<const AttentionSequence> sequences) override {
    cpu::attention(machine_, shape, sequences);
  }

  std::vector<TokenScore> score(const Tensor& logits, const Tensor& reference,
                                std::span<const int32_t> targets) override {
    std::vector<TokenScore> scores(logits.rows());
    for_each_row(logits, [&](int64_t i) {
      scores[i] = machine_.vectors.score(logits.row<float>(i), row_or_null(reference, i),
                                         logits.columns(), targets[i]);
    });
    return scores;
  }

  std::vector<int32_t> sample(const Tensor& logits, float temperature,
                              std::span<const double> draws) override {
    const int64_t size = logits.columns();
    std::vector<int32_t> tokens(logits.rows());
    for_each_weight_row(logits, [&](int64_t i, const float* row, float* weights) {
      if (!std::isfinite(1 / temperature)) {
        tokens[i] = machine_.vectors.arg_max(row, size);
      } else {
        const float total = machine_.vectors.exponentiate(1 / temperature, row, size, weights);
        tokens[i] = find_crossing(weights, size, draws[i] * total);
      }
    });
    return tokens;
  }

  void cover_ranges(const Tensor& weight, const Placements& out) override {
    const int64_t width = weight.columns() / out.groups();
    const bool rows_share = out.scales.rows() != weight.rows();
    std::vector<cpu::Range> row_ranges(rows_share ? weight.rows() : 0);
    const auto cover = [&](int64_t row, int64_t group, cpu::Range range) {
      out.set(row, group, out.grid.cover(range.low, range.high, weight.dtype()));
    };
    for_each_weight_row(weight, [&](int64_t i, const float* row, float* /*spare*/) {
      if (rows_share) {
        row_ranges[i] = machine_.codes.range(row, width);
        return;
      }
      for (int64_t group = 0; group < out.groups(); ++group) {
        cover(i, group, machine_.codes.range(row + group * width, width));
      }
    });
    if (!rows_share) return;
    cpu::Range whole;
    for (const auto [low, high] : row_ranges) {
      whole = {std::min(whole.low, low), std::max(whole.high, high)};
    }
    cover(0, 0, whole);
  }

  void encode(const Tensor& weight, const Placements& placements, const Tensor& codes) override {
    for_each_weight_row(weight, [&](int64_t i, const float* row, float* /*spare*/) {
      machine_.codes.encode(row, weight.columns(), weight.dtype(), placements, i,
                            codes.row<int8_t>(i));
    });
  }

  void pack(const Tensor& codes, int bits, const Tensor& words) override {
    for_each_row(codes, [&](int64_t i) {
      machine_.codes.pack(codes.row<int8_t>(i), codes.columns(), bits, words.row(i));
    });
  }

  void unpack(const Tensor& words, int bits, const Tensor& codes) override {
    for_each_row(codes, [&](int64_t i) {
      machine_.codes.unpack(words.row(i), codes.columns(), bits, codes.row<int8_t>(i));
    });
  }

  void tabulate(const Placements& placements, int64_t first_row, const Tensor& scales,
                const Tensor& zero_points) override {
    for_each_row(scales, [&](int64_t group) {
      for (int64_t i = 0; i < scales.columns(); ++i) {
        const Placement placement = placements.at(first_row + i, group);
        scales.row<float>(group)[i] = placement.scale;
        zero_points.row<float>(group)[i] = placement.zero;
      }
    });
  }

  void sweep(const SweepBlock& block) override {
    const int64_t width = machine_.codes.sweep_width;
    parallel_for(ceil_div(block.weights.columns(), width), 2, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) machine_.codes.sweep(block, task * width);
    });
  }

 private:
  // Calls `visit(index, row, spare)` with each row as floats, and room for one more.
  template <typename Visit>
  void for_each_weight_row(const Weight& weight, Visit visit) {
    const int64_t width = input_width(weight);
    parallel_for(output_width(weight), grain_for(width), [&](int64_t begin, int64_t end) {
      const Tensor buffers = machine_.scratch(2, width);
      for (int64_t i = begin; i < end; ++i) {
        visit(i, machine_.read_row(weight, i, 0, width, buffers.row<float>(0)),
              buffers.row<float>(1));
      }
    });
  }

  cpu::Machine machine_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace burnish
