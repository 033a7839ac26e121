#pragma once

#include "burnish/evaluate.h"
#include "execution/context.h"
#include "model/model.h"

namespace burnish {

/// An evaluation with the data for the report's plots. Without a reference, the lists are empty.
struct Scores : Evaluation {
  /// The upper edge of a bin of `kl_tokens`. The last bin has no upper edge.
  static double kl_edge(size_t bin) { return std::pow(10, static_cast<double>(bin) / 2 - 6); }

  std::vector<int64_t> kl_tokens;
  /// After each block, the mean over tokens of |h - h_ref| / |h_ref|. It is empty if the two
  /// models' blocks do not correspond.
  std::vector<double> block_errors;
};

/// Scores next-token predictions on the samples, against `reference` unless that is null. Each
/// sample is a separate sequence. One block of one model is in memory at a time, and then the two
/// heads. Unless the models are sharded, the ranks divide the samples.
Scores score_samples(Context& context, const Model& model, const Model* reference,
                     std::span<const Sample> samples);

/// Runs the samples through the blocks of two models of one architecture. `visit` receives the
/// output of each batch in both. The ranks divide the samples.
void run_side_by_side(Context& context, const Model& model, const Model& reference,
                      std::span<const Sample> samples,
                      const std::function<void(const Batch& own, const Batch& theirs)>& visit);

/// The cost of `score_samples` for one model, given the samples' lengths.
double scoring_cost(const Model& model, const std::vector<int64_t>& lengths);
/// Its peak memory for `models` models of this size. Scoring takes fewer tokens and logits at a
/// time if that makes it fit.
int64_t scoring_memory(const Context& context, const Model& model,
                       const std::vector<int64_t>& lengths, int models);

}  // namespace burnish
