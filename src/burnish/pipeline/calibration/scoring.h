#pragma once

#include "burnish/evaluate.h"
#include "pipeline/job.h"

namespace burnish {

/// An evaluation, with what a report plots. Without a reference, the lists are empty.
struct Scores : Evaluation {
  /// Bin i of `kl_tokens` ends at this. The last has no end.
  static double kl_edge(size_t bin) { return std::pow(10, static_cast<double>(bin) / 2 - 6); }

  std::vector<int64_t> kl_tokens;
  /// After each block, the mean over tokens of |h - reference's h| / |reference's h|. It is empty
  /// too if the blocks do not correspond.
  std::vector<double> block_errors;
};

/// Measures next-token predictions on `rows`, against `reference` unless that is null. Each row is
/// a sequence of its own. One block of one model is in memory at a time, and then the two heads.
/// Unless the models are sharded, the ranks divide the rows.
Scores score_rows(Job& job, const Model& model, const Model* reference,
                  std::span<const Sample> rows);

/// What that costs for one of the models, given the rows' lengths.
double scoring_cost(const Model& model, const std::vector<int64_t>& lengths);
/// The most bytes that it holds for so many models of this size. It takes fewer rows and logits at
/// a time where that makes it fit.
int64_t scoring_memory(const Job& job, const Model& model, const std::vector<int64_t>& lengths,
                       int models);

}  // namespace burnish
