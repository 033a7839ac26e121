#include "pipeline/calibration/output_similarity.h"

#include "model/task_head.h"
#include "pipeline/calibration/scoring.h"

namespace burnish {
namespace {

constexpr double kLowCosine = 0.9;

struct Sums {
  Sums& operator+=(const Sums& other) {
    cosines += other.cosines;
    scores += other.scores;
    predictions += other.predictions;
    agreements += other.agreements;
    return *this;
  }

  double cosines = 0;
  Difference scores;
  double predictions = 0;
  double agreements = 0;
};

void add_cosines(Backend& backend, const Tensor& a, const Tensor& b, Sums& sums) {
  const Tensor both = ops::join_columns(backend, {a, b});
  const Tensor products = ops::dot_runs(backend, a.columns(), both, both).host();
  for (int64_t i = 0; i < products.rows(); ++i) {
    const float* gram = products.row<float>(i);
    sums.cosines += gram[1] / std::max(std::sqrt(double{gram[0]} * gram[3]), 1e-30);
  }
}

void add_scores(Backend& backend, const Tensor& own, const Tensor& theirs, Sums& sums) {
  sums.scores += backend.difference(theirs, own);
  if (own.columns() == 1) return;
  for (const TokenScore& score : backend.score(own, theirs, std::vector<int32_t>(own.rows()))) {
    ++sums.predictions;
    sums.agreements += score.agrees ? 1 : 0;
  }
}

}  // namespace

OutputSimilarity compare_outputs(Context& context, const Model& model, const Model& reference,
                                 std::span<const Sample> samples) {
  Backend& backend = context.backend;
  const TaskHead head(backend, reference);
  const FinalLayers own_layers = model.load_final_layers(backend);
  const FinalLayers their_layers = reference.load_final_layers(backend);
  Sums sums;
  run_side_by_side(context, model, reference, samples, [&](const Batch& own, const Batch& theirs) {
    const Tensor a = own_layers(backend, own.hidden);
    const Tensor b = their_layers(backend, theirs.hidden);
    add_cosines(backend, head.embed(backend, own, a), head.embed(backend, theirs, b), sums);
    if (head.has_scores())
      add_scores(backend, head.score(backend, own, a), head.score(backend, theirs, b), sums);
  });
  sums = context.ranks.total(sums);
  OutputSimilarity result{std::ssize(samples), sums.cosines / static_cast<double>(samples.size())};
  if (head.has_scores()) result.score_error = sums.scores.relative();
  if (sums.predictions > 0) result.label_agreement = sums.agreements / sums.predictions;
  if (result.embedding_cosine < kLowCosine) {
    context.log.warn(
        "The output's embeddings have a cosine of only {:.2f} with the source's. Try a scheme with "
        "more bits, or a method that calibrates.",
        result.embedding_cosine);
  }
  return result;
}

}  // namespace burnish
