#include "algorithms/solvers/inverse.h"

#include "ops/ops.h"

namespace burnish {
namespace {

constexpr int64_t kPanel = 96;

}  // namespace

Tensor invert_triangle(Backend& backend, const Tensor& lower) {
  const Tensor given = ops::copy(backend, lower).host();
  const int64_t size = given.rows();
  const Tensor inverse = backend.staging(DType::kF32, {size, size});
  for (int64_t i = 0; i < size; ++i) {
    const float* factors = given.row<float>(i);
    auto* row = inverse.row<float>(i);
    std::fill_n(row, size, 0.0F);
    row[i] = 1;
    for (int64_t k = 0; k < i; ++k) {
      const float* earlier = inverse.row<float>(k);
      for (int64_t j = 0; j <= k; ++j) row[j] -= factors[k] * earlier[j];
    }
    for (int64_t j = 0; j <= i; ++j) row[j] /= factors[i];
  }
  return backend.upload(inverse);
}

Inverse::Inverse(Backend& backend, Tensor lower) : lower_(std::move(lower)) {
  const GroupShape diagonal_block{kPanel, kPanel};
  for (int64_t i = 0; i * kPanel < lower_.rows(); ++i)
    block_inverses_.push_back(invert_triangle(backend, diagonal_block.of(lower_, i, i)));
}

// Blocked triangular solves: forward substitution for L^T, and then back substitution for L.
void Inverse::apply(Backend& backend, const Tensor& x) const {
  const int64_t size = lower_.rows();
  const auto solve_panel = [&](int64_t panel, bool forwards) {
    const int64_t begin = panel * kPanel;
    const int64_t end = std::min(begin + kPanel, size);
    const Tensor own = x.slice_columns(begin, end);
    const Tensor rest = ops::copy(backend, own);
    const GemmOptions subtract{.transpose_b = forwards, .accumulate = true, .alpha = -1};
    if (forwards && begin > 0) {
      backend.gemm(x.slice_columns(0, begin), lower_.slice_rows(begin, end).slice_columns(0, begin),
                   subtract, rest);
    } else if (!forwards && end < size) {
      backend.gemm(x.slice_columns(end, size),
                   lower_.slice_rows(end, size).slice_columns(begin, end), subtract, rest);
    }
    backend.gemm(rest, block_inverses_[panel], {.transpose_b = forwards}, own);
  };
  for (int64_t panel = 0; panel < std::ssize(block_inverses_); ++panel) solve_panel(panel, true);
  for (int64_t panel = std::ssize(block_inverses_) - 1; panel >= 0; --panel)
    solve_panel(panel, false);
}

}  // namespace burnish
