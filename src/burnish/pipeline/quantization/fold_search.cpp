#include "pipeline/quantization/fold_search.h"

#include "base/error.h"
#include "execution/collectives.h"
#include "model/cost.h"

namespace burnish {

// A router's weights take the factors too, but do not influence them.
FoldSearch::FoldSearch(Context& context, const SmoothingEdit& edit, const Fold& fold, Block& block,
                       const std::vector<StageSpec>& stages, const SetFinder& set_of)
    : context_(context), edit_(edit), fold_(fold), block_(block), stages_(stages) {
  for (const size_t stage : fold.stages) {
    const std::vector<Linear>& linears = block.stages()[stage].linears;
    for (size_t i = 0; i < linears.size(); ++i) {
      const Plan::Set* set = set_of(linears[i].name);
      if (set == nullptr && (needs_hessian() || stages[stage].role == StageSpec::kRouter)) continue;
      if (set != nullptr) {
        set_ = set;
        quantized_.push_back({&linears[i], set});
      }
      linears_.push_back(&linears[i]);
      changed_.push_back(i);
    }
  }
}

void FoldSearch::solve(const CalibrationStats& statistics, SweepQueue* /*queue*/) {
  if (statistics.tokens == 0) {
    context_.log.warn("No calibration token reached {}, so it is not smoothed.", fold_.source);
    proposals_ = {{std::vector<float>(input_width(linears_[0]->weight), 1)}};
    return;
  }
  if (!columns_.finite())
    throw InputError("The output of {} overflows float32. Its weights are out of range.",
                     fold_.source);
  const std::vector<int32_t> ties =
      fold_.sharing > 1 ? fold_.source_indices() : std::vector<int32_t>();
  SmoothingProblem problem{.inputs = columns_,
                           .options = edit_.options,
                           .hessian = statistics.hessian,
                           .ties = ties,
                           .feeds_nonlinearity = fold_.feeds_output_stage};
  if (set_ != nullptr) {
    problem.scheme = set_->encoding().weights;
    problem.input_scheme = set_->encoding().inputs;
    problem.dtype = set_->layers[0].target.dtype;
  }
  for (const Linear* linear : linears_) problem.weights.push_back(std::get<Tensor>(linear->weight));
  proposals_ = edit_.smoother->propose(context_.backend, problem);
}

void FoldSearch::share(int owner) {
  Ranks& ranks = context_.ranks;
  size_t count = proposals_.size();
  ranks.broadcast_value(count, owner);
  proposals_.resize(count);
  for (auto& [factors, weights] : proposals_) {
    ranks.broadcast_list(factors, owner);
    weights.resize(count > 1 ? linears_.size() : 0);
    for (Tensor& weight : weights) broadcast(context_.backend, ranks, weight, owner);
  }
  awq_search_.emplace(block_.stages(), fold_.stages[0], changed_, std::move(proposals_));
}

FoldTrial* FoldSearch::open_trial() {
  if (quantized_.empty() || columns_.mean_squares().empty()) return nullptr;
  return &trial_.emplace(context_, quantized_, columns_, awq_search_->winner());
}

double FoldSearch::smoothing_cost(const SmoothingEdit& edit, const Fold& fold,
                                  const std::vector<StageSpec>& stages) {
  const auto cost = [&](size_t stage) { return cost::trial_quantization(stages[stage].linears); };
  return edit.smoother->simulates_quantization
             ? edit.options.candidates * sum_over(fold.stages, cost)
             : 0;
}

}  // namespace burnish
