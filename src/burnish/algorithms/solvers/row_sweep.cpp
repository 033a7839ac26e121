#include "algorithms/solvers/row_sweep.h"

#include <algorithm>

#include "algorithms/solvers/least_squares.h"
#include "base/interval.h"
#include "base/permutation.h"
#include "ops/ops.h"

namespace burnish {
namespace {

// Each step rounds 1 / kSteps of every panel. Rows in one step cannot compensate for each other.
constexpr int64_t kSteps = 12;

// The rows that share a block of the Fisher matrix, in the order of its Cholesky factor. The last
// rows are rounded first.
class Panel {
 public:
  Panel(Backend& backend, const Tensor& weight, int64_t first, const Hessian& moment) {
    std::vector<float> diagonal = moment.diagonal(backend);
    const float median = nonzero_median(diagonal);
    // One sampled token per position makes this estimate far noisier than the input Hessian.
    for (float& own : diagonal) own += 0.5F * own + 0.1F * median;
    std::vector<int32_t> order = indices_in({{0, std::ssize(diagonal)}});
    std::ranges::stable_sort(order, {}, [&](int32_t row) { return diagonal[row]; });
    lower_ = moment.factor(backend, order, diagonal).value().lower;
    for (const int32_t row : order) rows_.push_back(static_cast<int32_t>(first + row));
    errors_ = ops::gather_rows(backend, weight, rows_);
  }

  [[nodiscard]] Interval positions(int64_t step) const {
    const int64_t size = std::ssize(rows_);
    return {size * (kSteps - step - 1) / kSteps, size * (kSteps - step) / kSteps};
  }
  [[nodiscard]] std::span<const int32_t> rows(Interval own) const {
    return std::span(rows_).subspan(own.begin, own.size());
  }

  /// Returns the corrected values of the rows at `own`, given the errors of the rows rounded so
  /// far.
  Tensor targets(Backend& backend, Interval own) const {
    const Tensor targets = ops::copy(backend, errors_.slice_rows(own.begin, own.end));
    const int64_t size = std::ssize(rows_);
    if (own.end == size) return targets;
    const Tensor columns = lower_.slice_columns(own.begin, own.end);
    const Tensor passed = backend.empty(DType::kF32, targets.shape());
    backend.gemm(columns.slice_rows(own.end, size), errors_.slice_rows(own.end, size),
                 {.transpose_a = true}, passed);
    backend.gemm(invert_triangle(backend, columns.slice_rows(own.begin, own.end)), passed,
                 {.transpose_a = true, .accumulate = true}, targets);
    return targets;
  }

  void subtract_quantized(Backend& backend, Interval own, const Tensor& rounded) const {
    const Tensor errors = errors_.slice_rows(own.begin, own.end);
    backend.add(errors, ops::scale(backend, rounded, -1), errors);
  }

 private:
  std::vector<int32_t> rows_;
  Tensor lower_;
  Tensor errors_;  // The weights, minus their quantized values for the rows rounded so far.
};

// Joins the pieces in the weight's row order. `rows` lists the pieces' rows one after another.
QuantizedWeight assemble(Backend& backend, const std::vector<QuantizedWeight>& pieces,
                         const std::vector<int32_t>& rows) {
  const std::vector<int32_t> positions = positions_in(rows);
  const auto joined = [&](const auto& table_of) {
    const auto tables = map_to_vector<Tensor>(pieces, table_of);
    return tables[0].defined()
               ? ops::gather_rows(backend, ops::join_rows(backend, tables), positions)
               : Tensor();
  };
  QuantizedWeight whole{joined([](const auto& piece) { return piece.codes; }), pieces[0].params};
  whole.params.scales = joined([](const auto& piece) { return piece.params.scales; });
  whole.params.zero_points = joined([](const auto& piece) { return piece.params.zero_points; });
  return whole;
}

}  // namespace

QuantizedWeight sweep_rows(Backend& backend, const Tensor& weight, const Fisher& fisher,
                           const RoundRows& round) {
  std::vector<Panel> panels;
  for (const Hessian& moment : fisher.panels)
    panels.emplace_back(backend, weight, std::ssize(panels) * Fisher::panel_rows(weight.rows()),
                        moment);
  std::vector<QuantizedWeight> pieces;
  std::vector<int32_t> rows;
  for (int64_t step = 0; step < kSteps; ++step) {
    std::vector<Tensor> targets;
    for (const Panel& panel : panels) {
      const Interval own = panel.positions(step);
      if (own.size() > 0) targets.push_back(panel.targets(backend, own));
      for (const int32_t row : panel.rows(own)) rows.push_back(row);
    }
    if (targets.empty()) continue;
    const Tensor rounded =
        ops::decode(backend, pieces.emplace_back(round(ops::join_rows(backend, targets))));
    int64_t first = 0;
    for (const Panel& panel : panels) {
      const Interval own = panel.positions(step);
      if (own.size() > 0)
        panel.subtract_quantized(backend, own, rounded.slice_rows(first, first + own.size()));
      first += own.size();
    }
  }
  return assemble(backend, pieces, rows);
}

}  // namespace burnish
