#include "pipeline/calibration/scoring.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "algorithms/stats/columns.h"
#include "base/error.h"
#include "data/sampling.h"
#include "model/cost.h"
#include "model/memory.h"
#include "pipeline/calibration/activations.h"

namespace burnish {
namespace {

constexpr size_t kKlBins = 16;

// How much is in memory at a time. A long dataset goes through in waves, for each of which the
// model is read again.
struct Portions {
  int64_t wave_tokens;
  int64_t logit_rows;
  int64_t bytes = 0;
};

Portions portions_for(const Job& job, const Model& model, const std::vector<int64_t>& lengths,
                      int models) {
  constexpr int64_t kFewestRows = 16;
  const WorkSizes sizes = job.backend.sizes();
  const DecoderSpec& spec = model.spec();
  const int64_t shards = model.parameters().ranks() != nullptr ? job.ranks.count() : 1;
  const int64_t head = spec.has_head ? size_of(model.parameters().weight_type(spec.head.name)) *
                                           weight_count({spec.head}) / shards
                                     : 0;
  const int64_t block = memory::loaded(sizes, model, lengths) / shards;
  const int64_t batch = memory::batch_tokens(sizes, lengths);
  const int64_t all = std::reduce(lengths.begin(), lengths.end());
  Portions portions{(sizes.batch_tokens << 16) / spec.width,
                    std::max<int64_t>(sizes.logit_values() / spec.vocabulary, 1)};
  for (;; portions = {portions.wave_tokens / 2, (portions.logit_rows + 1) / 2}) {
    const int64_t logits = memory::kFloat * std::min(portions.logit_rows, batch) * spec.vocabulary;
    const int64_t wave = std::min(all, std::max(portions.wave_tokens, batch));
    portions.bytes =
        models * memory::hidden(spec, {wave}, 1) + std::max(models * (head + logits), block);
    const bool least = portions.wave_tokens <= batch && portions.logit_rows <= kFewestRows;
    if (least || job.memory.spare(portions.bytes) >= 0) return portions;
  }
}

// Some rows on their way through a model.
class Wave {
 public:
  Wave(Job& job, const Model& model, std::span<const Sample> rows)
      : job_(job),
        model_(model),
        batches_(model.embed_rows(job.backend, rows, see_images(job, model, rows))) {}

  [[nodiscard]] const std::vector<Batch>& batches() const { return batches_; }

  /// Does nothing past the last.
  void run_block(int64_t index) {
    if (index >= model_.block_count()) return;
    const Block block = model_.load_block(job_.backend, index);
    for (Batch& batch : batches_) {
      block.forward(job_.backend, batch);
      model_.check_output(job_.backend, batch, index);
      for (const int64_t length : batch.lengths())
        job_.log.advance(cost::forward(model_.spec().blocks[index], length));
    }
  }

  Tensor logits(size_t batch, std::span<const int32_t> rows) {
    if (!head_) head_ = model_.load_head(job_.backend);
    job_.log.advance(cost::scoring(model_.spec(), std::ssize(rows)));
    return (*head_)(job_.backend, ops::gather_rows(job_.backend, batches_[batch].hidden, rows));
  }

 private:
  Job& job_;
  const Model& model_;
  std::vector<Batch> batches_;
  std::optional<Head> head_;
};

struct Totals {
  Totals& operator+=(const Totals& other) {
    return *this = {tokens + other.tokens, loss + other.loss, reference_loss + other.reference_loss,
                    kl + other.kl, agreements + other.agreements};
  }
  [[nodiscard]] double mean(double total) const { return total / static_cast<double>(tokens); }

  int64_t tokens = 0;
  double loss = 0;
  double reference_loss = 0;
  double kl = 0;
  double agreements = 0;
};

class Scorer {
 public:
  Scorer(Job& job, const Model& model, const Model* reference, int64_t logit_rows)
      : job_(job), model_(model), reference_(reference), logit_rows_(logit_rows) {
    if (reference == nullptr) return;
    kl_tokens.resize(kKlBins);
    if (reference->block_count() == model.block_count() &&
        reference->spec().width == model.spec().width)
      block_errors.resize(model.block_count());
  }

  void add(std::span<const Sample> rows) {
    Wave wave(job_, model_, rows);
    std::optional<Wave> theirs;
    if (reference_ != nullptr) theirs.emplace(job_, *reference_, rows);
    for (int64_t i = 0; i < (theirs ? std::max(model_.block_count(), reference_->block_count())
                                    : model_.block_count());
         ++i) {
      wave.run_block(i);
      if (theirs) theirs->run_block(i);
      for (size_t batch = 0; !block_errors.empty() && batch < wave.batches().size(); ++batch)
        block_errors[i] += distances(wave.batches()[batch].hidden, theirs->batches()[batch].hidden);
    }
    for (size_t batch = 0; batch < wave.batches().size(); ++batch) {
      const size_t size = wave.batches()[batch].segments.size();
      score(wave, theirs, batch, std::exchange(rows, rows.subspan(size)).first(size));
    }
  }

  /// Adds the other ranks' sums.
  void merge(Ranks& ranks) {
    all = ranks.total(all);
    pictured = ranks.total(pictured);
    kl_tokens = ranks.totals(kl_tokens);
    block_errors = ranks.totals(block_errors);
  }

  Totals all;
  Totals pictured;  // Of the rows with images.
  std::vector<int64_t> kl_tokens;
  std::vector<double> block_errors;

 private:
  // Token by token, or the few with massive activations would hide the rest.
  [[nodiscard]] double distances(const Tensor& hidden, const Tensor& expected) const {
    Backend& backend = job_.backend;
    const std::vector<float> errors =
        mean_squares_of_rows(backend, ops::subtract(backend, hidden, expected));
    const std::vector<float> sizes = mean_squares_of_rows(backend, expected);
    double sum = 0;
    for (size_t i = 0; i < errors.size(); ++i) {
      if (const double ratio = double{errors[i]} / sizes[i]; std::isfinite(ratio))
        sum += std::sqrt(ratio);
    }
    return sum;
  }

  void score(Wave& wave, std::optional<Wave>& theirs, size_t batch, std::span<const Sample> rows) {
    const Predictions predictions(rows, Predictions::kScoring);
    std::vector<bool> has_images;
    for (const Sample& row : rows)
      has_images.insert(has_images.end(), row.size(), !row.images.empty());
    const int64_t count = std::ssize(predictions.rows);
    for (int64_t first = 0; first < count; first += logit_rows_) {
      const auto part =
          std::span(predictions.rows).subspan(first, std::min(logit_rows_, count - first));
      const std::vector<TokenScore> scores = job_.backend.score(
          wave.logits(batch, part), theirs ? theirs->logits(batch, part) : Tensor(),
          std::span(predictions.targets).subspan(first));
      for (size_t i = 0; i < scores.size(); ++i) add(scores[i], has_images[part[i]]);
    }
  }

  void add(const TokenScore& score, bool beside_image) {
    const Totals token{1, score.loss, score.reference_loss, score.kl, score.agrees ? 1.0 : 0.0};
    all += token;
    if (beside_image) pictured += token;
    if (kl_tokens.empty()) return;
    size_t bin = 0;
    while (bin + 1 < kKlBins && score.kl >= Scores::kl_edge(bin)) ++bin;
    ++kl_tokens[bin];
  }

  Job& job_;
  const Model& model_;
  const Model* reference_;
  int64_t logit_rows_;
};

}  // namespace

Scores score_rows(Job& job, const Model& model, const Model* reference,
                  std::span<const Sample> rows) {
  job.log.begin("evaluating");
  Portions portions = portions_for(job, model, lengths_of(rows), reference != nullptr ? 2 : 1);
  // Those of a sharded model work in step, whatever memory each has.
  for (const auto& theirs : job.ranks.gather_lists(std::vector{portions})) {
    if (theirs[0].wave_tokens < portions.wave_tokens) portions = theirs[0];
  }
  Scorer scorer(job, model, reference, portions.logit_rows);
  const bool sharded = model.parameters().ranks() != nullptr;
  // The keys of cross-attention outweigh the tokens of their rows.
  const bool crosses =
      model.spec().tower && model.spec().tower->crosses && !patches_of(rows).empty();
  for (const std::span<const Sample> wave :
       batch_samples(sharded ? rows : job.ranks.share_of(rows),
                     crosses ? job.backend.sizes().batch_tokens : portions.wave_tokens))
    scorer.add(wave);
  if (!sharded) scorer.merge(job.ranks);
  const Totals& totals = scorer.all;
  if (totals.tokens == 0)
    throw InputError("The rows to evaluate on have no text to predict, only images.");
  if (!std::isfinite(totals.loss + totals.reference_loss + totals.kl)) {
    const Model& culprit = std::isfinite(totals.loss) ? *reference : model;
    throw InputError("{}: the logits are not finite. The weights of {} or {} are out of range.",
                     culprit.checkpoint().folder().string(),
                     culprit.spec().final_norm.value_or(NormSpec{"the last block"}).name,
                     culprit.spec().head.name);
  }
  Scores result{{std::ssize(rows), totals.tokens, std::exp(totals.mean(totals.loss))},
                scorer.kl_tokens,
                scorer.block_errors};
  if (reference == nullptr) return result;
  result.reference_perplexity = std::exp(totals.mean(totals.reference_loss));
  result.kl = std::max(totals.mean(totals.kl), 0.0);  // Rounding can take it just below.
  result.top1_agreement = totals.mean(totals.agreements);
  if (const Totals& pictured = scorer.pictured; pictured.tokens > 0)
    result.image_kl = std::max(pictured.mean(pictured.kl), 0.0);
  for (double& error : result.block_errors) error /= static_cast<double>(token_count(rows));
  return result;
}

double scoring_cost(const Model& model, const std::vector<int64_t>& lengths) {
  double total = 0;
  for (const int64_t length : lengths) {
    total += cost::scoring(model.spec(), length - 1);
    for (const BlockSpec& block : model.spec().blocks) total += cost::forward(block, length);
  }
  return total;
}

int64_t scoring_memory(const Job& job, const Model& model, const std::vector<int64_t>& lengths,
                       int models) {
  return lengths.empty() ? 0 : portions_for(job, model, lengths, models).bytes;
}

}  // namespace burnish
