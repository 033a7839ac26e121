#include "jobs/scoring.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "data/sampling.h"
#include "jobs/block_walk.h"
#include "jobs/cost.h"
#include "jobs/memory.h"

namespace burnish {
namespace {

// In floats. A long dataset goes through in waves, for each of which the model is read again.
int64_t wave_values(WorkSizes sizes) { return sizes.batch_tokens << 16; }

std::vector<Batch> run_blocks(Job& job, const Model& model, std::span<const TokenRow> rows) {
  std::vector<Batch> batches = model.embed_rows(job.backend, rows, see_images(job, model, rows));
  for (int64_t i = 0; i < model.block_count(); ++i) {
    const Block block = model.load_block(job.backend, i);
    for (Batch& batch : batches) {
      block.forward(job.backend, batch);
      model.check_output(job.backend, batch, i);
      for (const Segment& segment : batch.segments) {
        job.log.advance(cost::forward(model.spec().blocks[i], std::ssize(segment.ids)));
      }
    }
  }
  return batches;
}

// A model that has taken a wave of rows through its blocks.
class Wave {
 public:
  Wave(Job& job, const Model& model, std::span<const TokenRow> rows)
      : job_(job),
        model_(model),
        batches_(run_blocks(job, model, rows)),
        head_(model.load_head(job.backend)) {}

  [[nodiscard]] const std::vector<Batch>& batches() const { return batches_; }

  [[nodiscard]] Tensor logits(size_t batch, std::span<const int32_t> rows) const {
    job_.log.advance(cost::scoring(model_.spec(), std::ssize(rows)));
    return head_(job_.backend, ops::gather_rows(job_.backend, batches_[batch].hidden, rows));
  }

 private:
  Job& job_;
  const Model& model_;
  std::vector<Batch> batches_;
  Head head_;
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

void score_wave(Job& job, const Model& model, const Model* reference,
                std::span<const TokenRow> rows, Totals& totals) {
  const Wave wave(job, model, rows);
  std::optional<Wave> reference_wave;
  if (reference != nullptr) reference_wave.emplace(job, *reference, rows);
  const int64_t most =
      std::max<int64_t>(job.backend.sizes().logit_values() / model.spec().vocabulary, 1);
  for (size_t batch = 0; batch < wave.batches().size(); ++batch) {
    const size_t size = wave.batches()[batch].segments.size();
    const Predictions predictions(std::exchange(rows, rows.subspan(size)).first(size),
                                  Predictions::kScoring);
    const int64_t count = std::ssize(predictions.rows);
    for (int64_t first = 0; first < count; first += most) {
      const auto part = std::span(predictions.rows).subspan(first, std::min(most, count - first));
      for (const TokenScore& score :
           job.backend.score(wave.logits(batch, part),
                             reference_wave ? reference_wave->logits(batch, part) : Tensor(),
                             std::span(predictions.targets).subspan(first))) {
        totals += {1, score.loss, score.reference_loss, score.kl, score.agrees ? 1.0 : 0.0};
      }
    }
  }
}

}  // namespace

Evaluation score_rows(Job& job, const Model& model, const Model* reference,
                      std::span<const TokenRow> rows) {
  job.log.begin("evaluating");
  Totals totals;
  const int64_t tokens = wave_values(job.backend.sizes()) / model.spec().width;
  const bool sharded = model.parameters().ranks() != nullptr;
  // The keys of cross-attention outweigh the tokens of their rows.
  const bool crosses =
      model.spec().tower && model.spec().tower->crosses && !patches_of(rows).empty();
  for (const std::span<const TokenRow> wave :
       group_rows(sharded ? rows : job.ranks.share_of(rows),
                  crosses ? job.backend.sizes().batch_tokens : tokens))
    score_wave(job, model, reference, wave, totals);
  if (!sharded) totals = job.ranks.total(totals);
  if (totals.tokens == 0)
    throw InputError("The rows to evaluate on have no text to predict, only images.");
  if (!std::isfinite(totals.loss + totals.reference_loss + totals.kl)) {
    const Model& culprit = std::isfinite(totals.loss) ? *reference : model;
    throw InputError("{}: the logits are not finite. The weights of {} or {} are out of range.",
                     culprit.checkpoint().folder().string(),
                     culprit.spec().final_norm.value_or(NormSpec{"the last block"}).name,
                     culprit.spec().head.name);
  }
  Evaluation result{.rows = std::ssize(rows),
                    .tokens = totals.tokens,
                    .perplexity = std::exp(totals.mean(totals.loss))};
  if (reference != nullptr) {
    result.reference_perplexity = std::exp(totals.mean(totals.reference_loss));
    result.kl = std::max(totals.mean(totals.kl), 0.0);  // Rounding can take it just below.
    result.top1_agreement = totals.mean(totals.agreements);
  }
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

int64_t scoring_memory(WorkSizes sizes, const Model& model, const std::vector<int64_t>& lengths) {
  const DecoderSpec& spec = model.spec();
  const int64_t stored = size_of(model.parameters().weight_type(spec.head.name));
  const int64_t head = stored * weight_count({spec.head});
  const int64_t longest = memory::batch_tokens(sizes, lengths);
  const int64_t logits = memory::kFloat * std::min(sizes.logit_values(), longest * spec.vocabulary);
  return 2 * std::min(memory::hidden(spec, lengths, 1), memory::kFloat * wave_values(sizes)) +
         head + std::max(head + 2 * logits, memory::loaded(sizes, model, lengths));
}

}  // namespace burnish
