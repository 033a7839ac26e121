#include "algorithms/solvers/scale_search.h"

#include "base/error.h"

namespace burnish {
namespace {

// A group's largest value may go to 4 or even 3 instead of 6, so E4M3 needs room above its scale.
constexpr float kHeadroom = 2;
// From this many values on, the largest is so far out that it pays to clip more.
constexpr int64_t kWidePart = 256;
// Large weights carry most of a layer's signal, and clipping them all shrinks it. NVFP4's small
// groups hardly clip, and do better without.
constexpr float kStress = 2.83F;

// So many factors from `first` to `last`, each `repeats` times.
void add_run(ScaleTrials& trials, float first, float last, int count, int repeats = 1) {
  for (int i = 0; i < count * repeats; ++i) {
    const int step = i / repeats;
    trials.factors[trials.count++] =
        first + (last - first) * static_cast<float>(step) / static_cast<float>(count - 1);
  }
}

// Steps that are a little finer than E4M3's own, so that none of its values is passed over.
void add_ladder(ScaleTrials& trials, float first) {
  for (; trials.count < 16; first *= 1.0625F) trials.factors[trials.count++] = first;
}

void add_floats(ScaleTrials& trials) {
  const bool coarse = trials.grid.bits == 4;
  if (trials.grid.scaling != Scaling::kPowerOfTwo) return add_ladder(trials, coarse ? 0.78F : 1);
  add_run(trials, 1, 2, 2);
  if (coarse) trials.factors[trials.count++] = 0.5F;
}

// The best scale lies within a few steps of the grid's end.
void add_integers(ScaleTrials& trials, int64_t width) {
  const Grid& grid = trials.grid;
  const float step = -1 / grid.min();
  const float least =
      1 - std::min((width >= kWidePart ? 4 : 2.4F) * step, grid.bits > 2 ? 0.5F : 0.7F);
  const float most = 1 + std::min(1.2F * step, 0.15F);
  const int count = grid.bits < 7 ? ScaleTrials::kMaxCount : ScaleTrials::kMaxCount / 2;
  if (!grid.symmetric) return add_run(trials, least, 1 + step / 2, count / 2, 2);
  if (!trials.signs) return add_run(trials, least, most, count);
  add_run(trials, least, most, count * 3 / 4);
  const float flip = grid.min() / grid.max();
  add_run(trials, least * flip, flip, count / 4);
}

}  // namespace

ScaleSearcher::ScaleSearcher(const QuantParams& covering, DType dtype, int64_t columns, bool signs)
    : covering_(covering), trials_{covering.grid, dtype} {
  const Grid& grid = covering.grid;
  BURNISH_ASSERT(!searches() || covering.part.columns == GroupShape::kAll ||
                 columns % covering.part.columns == 0);
  if (grid.scaling == Scaling::kNested) covering_.global_scale /= kHeadroom;
  trials_.global_scale = covering_.global_scale;
  trials_.signs = signs && grid.symmetric && !grid.floating;
  trials_.stress = grid.scaling == Scaling::kNested ? 0 : kStress;
  grid.floating ? add_floats(trials_)
                : add_integers(trials_, std::min(covering.part.columns, columns));
  // A back end may try whole vectors.
  std::fill(trials_.factors.begin() + trials_.count, trials_.factors.end(), 1);
}

QuantParams ScaleSearcher::unplaced(Backend& backend, int64_t rows) const {
  QuantParams params = covering_;
  for (Tensor* table : {&params.scales, &params.zero_points}) {
    if (table->defined()) *table = backend.empty(table->dtype(), {rows, table->columns()});
  }
  return params;
}

QuantParams ScaleSearcher::place(Backend& backend, const Tensor& rows,
                                 std::span<const float> importance) const {
  if (!searches()) return covering_;
  QuantParams params = unplaced(backend, rows.rows());
  backend.search_scales({trials_, rows, importance}, params);
  return params;
}

}  // namespace burnish
