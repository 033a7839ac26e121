#include "pipeline/calibration/scoring.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "algorithms/stats/columns.h"
#include "base/error.h"
#include "model/cost.h"
#include "model/memory.h"
#include "pipeline/calibration/activations.h"

namespace burnish {
namespace {

constexpr size_t kKlBins = 16;

// How much is in memory at a time. A long dataset is scored in chunks of `tokens`, and the model is
// read again for each chunk.
struct ChunkSizes {
  int64_t tokens;
  int64_t logit_rows;
  int64_t bytes = 0;
};

ChunkSizes chunk_sizes(const Context& context, const Model& model,
                       const std::vector<int64_t>& lengths, int models) {
  constexpr int64_t kFewestLogitRows = 16;
  const WorkSizes sizes = context.backend.sizes();
  const DecoderSpec& spec = model.spec();
  const int64_t shards = model.parameters().ranks() != nullptr ? context.ranks.count() : 1;
  const int64_t head = spec.has_head ? size_of(model.parameters().weight_type(spec.head.name)) *
                                           weight_count({spec.head}) / shards
                                     : 0;
  const int64_t block = memory::loaded(sizes, model, lengths) / shards;
  const int64_t batch = memory::batch_tokens(sizes, lengths);
  const int64_t all = std::reduce(lengths.begin(), lengths.end());
  ChunkSizes chunk{(sizes.batch_tokens << 16) / spec.residual_width(),
                   std::max<int64_t>(sizes.logit_values() / spec.vocabulary, 1)};
  for (;; chunk = {chunk.tokens / 2, (chunk.logit_rows + 1) / 2}) {
    const int64_t logits = memory::kFloat * std::min(chunk.logit_rows, batch) * spec.vocabulary;
    const int64_t run = std::min(all, std::max(chunk.tokens, batch));
    chunk.bytes =
        models * memory::hidden(spec, {run}, 1) + std::max(models * (head + logits), block);
    const bool least = chunk.tokens <= batch && chunk.logit_rows <= kFewestLogitRows;
    if (least || context.memory.spare(chunk.bytes) >= 0) return chunk;
  }
}

// One chunk of samples on its way through one model.
class ScoringRun {
 public:
  ScoringRun(Context& context, const Model& model, std::span<const Sample> samples)
      : context_(context),
        model_(model),
        batches_(model.embed_samples(context.backend, samples,
                                     encode_images(context, model, samples))) {}

  [[nodiscard]] const std::vector<Batch>& batches() const { return batches_; }

  /// Does nothing if the model has fewer blocks.
  void run_block(int64_t index) {
    if (index >= model_.block_count()) return;
    const Block block = model_.load_block(context_.backend, index);
    for (Batch& batch : batches_) {
      block.forward(context_.backend, batch);
      model_.check_output(context_.backend, batch, index);
      for (const int64_t length : batch.lengths())
        context_.log.advance(cost::forward(model_.spec().blocks[index], length));
    }
  }

  Tensor logits(size_t batch, std::span<const int32_t> rows) {
    if (!head_) head_ = model_.load_head(context_.backend);
    context_.log.advance(cost::scoring(model_.spec(), std::ssize(rows)));
    return (*head_)(context_.backend,
                    ops::gather_rows(context_.backend, batches_[batch].hidden, rows));
  }

 private:
  Context& context_;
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
  Scorer(Context& context, const Model& model, const Model* reference, int64_t logit_rows)
      : context_(context), model_(model), reference_(reference), logit_rows_(logit_rows) {
    if (reference == nullptr) return;
    kl_tokens.resize(kKlBins);
    if (reference->block_count() == model.block_count() &&
        reference->spec().residual_width() == model.spec().residual_width())
      block_errors.resize(model.block_count());
  }

  void add(std::span<const Sample> samples) {
    ScoringRun run(context_, model_, samples);
    std::optional<ScoringRun> theirs;
    if (reference_ != nullptr) theirs.emplace(context_, *reference_, samples);
    for (int64_t i = 0; i < (theirs ? std::max(model_.block_count(), reference_->block_count())
                                    : model_.block_count());
         ++i) {
      run.run_block(i);
      if (theirs) theirs->run_block(i);
      for (size_t batch = 0; !block_errors.empty() && batch < run.batches().size(); ++batch)
        block_errors[i] += distances(run.batches()[batch].hidden, theirs->batches()[batch].hidden);
    }
    for (size_t batch = 0; batch < run.batches().size(); ++batch) {
      const size_t size = run.batches()[batch].segments.size();
      score(run, theirs, batch, std::exchange(samples, samples.subspan(size)).first(size));
    }
  }

  /// Adds the other ranks' sums.
  void merge(Ranks& ranks) {
    all = ranks.total(all);
    with_images = ranks.total(with_images);
    kl_tokens = ranks.totals(kl_tokens);
    block_errors = ranks.totals(block_errors);
  }

  Totals all;
  Totals with_images;  // The totals of the samples that have images.
  std::vector<int64_t> kl_tokens;
  std::vector<double> block_errors;

 private:
  // Errors are relative to each token, or the few tokens with massive activations would hide the
  // rest.
  [[nodiscard]] double distances(const Tensor& hidden, const Tensor& expected) const {
    Backend& backend = context_.backend;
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

  void score(ScoringRun& run, std::optional<ScoringRun>& theirs, size_t batch,
             std::span<const Sample> samples) {
    const Predictions predictions(samples, Predictions::kScoring);
    std::vector<bool> has_images;
    for (const Sample& sample : samples)
      has_images.insert(has_images.end(), sample.size(), !sample.images.empty());
    const int64_t count = std::ssize(predictions.rows);
    for (int64_t first = 0; first < count; first += logit_rows_) {
      const auto part =
          std::span(predictions.rows).subspan(first, std::min(logit_rows_, count - first));
      const std::vector<TokenScore> scores = context_.backend.score(
          run.logits(batch, part), theirs ? theirs->logits(batch, part) : Tensor(),
          std::span(predictions.targets).subspan(first));
      for (size_t i = 0; i < scores.size(); ++i) add(scores[i], has_images[part[i]]);
    }
  }

  void add(const TokenScore& score, bool beside_image) {
    const Totals token{1, score.loss, score.reference_loss, score.kl, score.agrees ? 1.0 : 0.0};
    all += token;
    if (beside_image) with_images += token;
    if (kl_tokens.empty()) return;
    size_t bin = 0;
    while (bin + 1 < kKlBins && score.kl >= Scores::kl_edge(bin)) ++bin;
    ++kl_tokens[bin];
  }

  Context& context_;
  const Model& model_;
  const Model* reference_;
  int64_t logit_rows_;
};

}  // namespace

Scores score_samples(Context& context, const Model& model, const Model* reference,
                     std::span<const Sample> samples) {
  context.log.begin("evaluating");
  ChunkSizes chunk = chunk_sizes(context, model, lengths_of(samples), reference != nullptr ? 2 : 1);
  // The ranks of a sharded model work in lockstep, so all take the smallest chunk size.
  for (const auto& theirs : context.ranks.gather_lists(std::vector{chunk})) {
    if (theirs[0].tokens < chunk.tokens) chunk = theirs[0];
  }
  Scorer scorer(context, model, reference, chunk.logit_rows);
  const bool sharded = model.parameters().ranks() != nullptr;
  // The keys of cross-attention take more memory than the samples' own tokens.
  const bool crosses = model.spec().tower && model.spec().tower->uses_cross_attention &&
                       !patches_of(samples).empty();
  for (const std::span<const Sample> run :
       batch_samples(sharded ? samples : context.ranks.share_of(samples),
                     crosses ? context.backend.sizes().batch_tokens : chunk.tokens))
    scorer.add(run);
  if (!sharded) scorer.merge(context.ranks);
  const Totals& totals = scorer.all;
  if (totals.tokens == 0)
    throw InputError("The evaluation samples have no text to predict, only images.");
  if (!std::isfinite(totals.loss + totals.reference_loss + totals.kl)) {
    const Model& culprit = std::isfinite(totals.loss) ? *reference : model;
    throw InputError("{}: the logits are not finite. The weights of {} or {} are out of range.",
                     culprit.checkpoint().folder().string(),
                     culprit.spec().final_norm.value_or(NormSpec{"the last block"}).name,
                     culprit.spec().head.name);
  }
  Scores result{{std::ssize(samples), totals.tokens, std::exp(totals.mean(totals.loss))},
                scorer.kl_tokens,
                scorer.block_errors};
  if (reference == nullptr) return result;
  result.reference_perplexity = std::exp(totals.mean(totals.reference_loss));
  result.kl = std::max(totals.mean(totals.kl), 0.0);  // Rounding can make it negative.
  result.top1_agreement = totals.mean(totals.agreements);
  if (const Totals& with_images = scorer.with_images; with_images.tokens > 0)
    result.image_kl = std::max(with_images.mean(with_images.kl), 0.0);
  for (double& error : result.block_errors) error /= static_cast<double>(token_count(samples));
  return result;
}

void run_side_by_side(Context& context, const Model& model, const Model& reference,
                      std::span<const Sample> samples,
                      const std::function<void(const Batch& own, const Batch& theirs)>& visit) {
  context.log.begin("evaluating");
  const int64_t tokens = chunk_sizes(context, model, lengths_of(samples), 2).tokens;
  for (const std::span<const Sample> chunk :
       batch_samples(context.ranks.share_of(samples), tokens)) {
    ScoringRun own(context, model, chunk);
    ScoringRun theirs(context, reference, chunk);
    for (int64_t i = 0; i < model.block_count(); ++i) {
      own.run_block(i);
      theirs.run_block(i);
    }
    for (size_t i = 0; i < own.batches().size(); ++i) visit(own.batches()[i], theirs.batches()[i]);
  }
}

double scoring_cost(const Model& model, const std::vector<int64_t>& lengths) {
  double total = 0;
  for (const int64_t length : lengths) {
    if (model.spec().has_head) total += cost::scoring(model.spec(), length - 1);
    for (const BlockSpec& block : model.spec().blocks) total += cost::forward(block, length);
  }
  return total;
}

int64_t scoring_memory(const Context& context, const Model& model,
                       const std::vector<int64_t>& lengths, int models) {
  return lengths.empty() ? 0 : chunk_sizes(context, model, lengths, models).bytes;
}

}  // namespace burnish
