#include <cblas.h>

#include <algorithm>

#include "backend/cpu/rows.h"
#include "backend/cpu/threaded.h"

// LAPACK, which OpenBLAS includes without a header. Fortran passes a string's length last.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void spotrf_(const char* triangle, const blasint* size, float* a, const blasint* stride,
                        blasint* info, size_t triangle_length);

namespace burnish::cpu {
namespace {

constexpr int64_t kPanelColumns = 128;
constexpr int64_t kSolveRows = 256;

bool factor_corner(const Tensor& corner) {
  const auto size = static_cast<blasint>(corner.rows());
  const auto stride = static_cast<blasint>(corner.stride());
  blasint info = 0;
  // LAPACK is column-major, so its upper triangle is our lower one.
  spotrf_("U", &size, corner.row<float>(0), &stride, &info, 1);
  for (int64_t i = 0; i < corner.rows(); ++i) {
    if (!std::isfinite(corner.row<float>(i)[i])) return false;  // OpenBLAS lets a NaN through.
  }
  return info == 0;
}

// below = below * corner^-T, in tiles that are the same for any number of threads.
void solve_below(const Tensor& corner, const Tensor& below) {
  for_each_index(ceil_div(below.rows(), kSolveRows), 1, [&](int64_t tile) {
    const int64_t top = tile * kSolveRows;
    cblas_strsm(CblasRowMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit,
                static_cast<blasint>(std::min(kSolveRows, below.rows() - top)),
                static_cast<blasint>(below.columns()), 1, corner.row<float>(0),
                static_cast<blasint>(corner.stride()), below.row<float>(top),
                static_cast<blasint>(below.stride()));
  });
}

}  // namespace

// A left-looking blocked factorisation, which puts nearly all the work in one GEMM for each panel.
bool cholesky(Machine& machine, const Tensor& a) {
  openblas_set_num_threads(1);  // OpenBLAS's thread pool would compete with ours.
  const int64_t size = a.rows();
  for (int64_t begin = 0; begin < size; begin += kPanelColumns) {
    const int64_t width = std::min(kPanelColumns, size - begin);
    const Tensor panel = a.slice_rows(begin, size).slice_columns(begin, begin + width);
    if (begin > 0) {
      const Tensor done = a.slice_rows(begin, size).slice_columns(0, begin);
      gemm(machine, done, done.slice_rows(0, width),
           {.transpose_b = true, .accumulate = true, .alpha = -1}, panel);
    }
    const Tensor corner = panel.slice_rows(0, width);
    if (!factor_corner(corner)) return false;
    solve_below(corner, panel.slice_rows(width, panel.rows()));
  }
  return true;
}

std::string openblas_kernel() { return openblas_get_corename(); }

}  // namespace burnish::cpu
