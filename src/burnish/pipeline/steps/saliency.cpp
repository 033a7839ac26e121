#include "pipeline/steps/saliency.h"

#include "algorithms/stats/columns.h"
#include "model/cost.h"
#include "pipeline/calibration/sequential_calibrator.h"

namespace burnish {

Saliencies measure_saliencies(Job& job, const Model& model, std::span<const Sample> rows) {
  SequentialCalibrator walk(job, model);
  Activations stream;
  Figures& result = job.journal.state().measures;
  walk.traverse(rows, {"experts of block", {&stream}}, [&](Block& block) {
    if (!walk.spec().experts) return walk.pass(block, stream, true, cost::forward);
    std::vector<double> sums(walk.spec().experts->experts.size());
    std::vector<int64_t> counts(sums.size());
    const Block::Observer observer{.on_routing = [&](const Routing& routing) {
      for (size_t i = 0; i < sums.size(); ++i) {
        const auto& [tokens, weights, output] = routing.experts[i];
        if (tokens.empty()) continue;
        const std::vector<float> squares = mean_squares_of_rows(job.backend, output);
        for (size_t token = 0; token < tokens.size(); ++token)
          sums[i] += weights[token] *
                     std::sqrt(double{squares[token]} * static_cast<double>(output.columns()));
        counts[i] += std::ssize(tokens);
      }
    }};
    walk.pass(block, stream, true, cost::forward, &observer);
    walk.report_experts(counts);
    sums = job.ranks.totals(sums);
    counts = job.ranks.totals(counts);
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] /= static_cast<double>(std::max<int64_t>(counts[i], 1));
    result[walk.spec().experts->name] = sums;
  });
  return result;
}

}  // namespace burnish
