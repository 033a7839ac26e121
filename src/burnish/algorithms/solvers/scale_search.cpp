#include "algorithms/solvers/scale_search.h"

#include "base/error.h"

namespace burnish {
namespace {

// A group's largest value may map to 4 or even 3 instead of 6, so a global scale has to leave
// headroom for the groups' scales.
constexpr float kHeadroom = 2;
// In a group this large, the largest value is so far out that it pays to clip more.
constexpr int64_t kWideGroup = 256;
// Large weights carry most of a layer's signal, and clipping them all would shrink it. NVFP4's
// small groups hardly clip, and do better without this emphasis.
constexpr float kOutlierEmphasis = 2.83F;

// Adds `count` evenly spaced factors from `first` to `last`, each `repeats` times.
void add_run(ScaleTrials& trials, float first, float last, int count, int repeats = 1) {
  for (int i = 0; i < count * repeats; ++i) {
    const int step = i / repeats;
    trials.factors[trials.count++] =
        first + (last - first) * static_cast<float>(step) / static_cast<float>(count - 1);
  }
}

// On an integer grid, the best scale maps the group's largest value to within a few steps of the
// grid's end.
void add_even_steps(ScaleTrials& trials, int64_t width) {
  const Grid& grid = trials.format.grid;
  const float step = -1 / grid.min();
  const float least =
      1 - std::min((width >= kWideGroup ? 4 : 2.4F) * step, grid.bits > 2 ? 0.5F : 0.7F);
  const float most = 1 + std::min(1.2F * step, 0.15F);
  const int count = grid.bits < 7 ? ScaleTrials::kMaxCount : ScaleTrials::kMaxCount / 2;
  if (!grid.symmetric) return add_run(trials, least, 1 + step / 2, count / 2, 2);
  if (!trials.signs) return add_run(trials, least, most, count);
  add_run(trials, least, most, count * 3 / 4);
  const float flip = grid.min() / grid.max();
  add_run(trials, least * flip, flip, count / 4);
}

}  // namespace

ScaleSearcher::ScaleSearcher(const QuantParams& min_max, DType dtype, int64_t columns, bool signs)
    : min_max_(min_max) {
  BURNISH_ASSERT(!searches() || min_max.group_shape.columns == GroupShape::kAll ||
                 columns % min_max.group_shape.columns == 0);
  const bool two_level = min_max.format().has_global_scale();
  if (two_level) min_max_.global_scale /= kHeadroom;
  trials_ = {.format = min_max_.format(),
             .dtype = dtype,
             .signs = signs && min_max.grid.symmetric && !min_max.grid.floating,
             .outlier_emphasis = two_level ? 0 : kOutlierEmphasis};
  for (const float factor : trials_.format.neighbours()) trials_.factors[trials_.count++] = factor;
  if (trials_.count == 0) add_even_steps(trials_, std::min(min_max.group_shape.columns, columns));
  // A back end may evaluate whole vectors of trials, so the unused factors must be valid too.
  std::fill(trials_.factors.begin() + trials_.count, trials_.factors.end(), 1);
}

QuantParams ScaleSearcher::allocate_params(Backend& backend, int64_t rows) const {
  QuantParams params = min_max_;
  for (Tensor* table : {&params.scales, &params.zero_points}) {
    if (table->defined()) *table = backend.empty(table->dtype(), {rows, table->columns()});
  }
  return params;
}

QuantParams ScaleSearcher::search(Backend& backend, const Tensor& rows,
                                  std::span<const float> importance) const {
  if (!searches()) return min_max_;
  QuantParams params = allocate_params(backend, rows.rows());
  backend.search_scales({trials_, rows, importance}, params);
  return params;
}

}  // namespace burnish
