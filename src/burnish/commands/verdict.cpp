#include "commands/verdict.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

constexpr const char* kRuined = "ruined";
// No scheme's baseline is lower, since so small a KL divergence is harmless.
constexpr double kLeastBaseline = 0.01;
// Above this KL a model is poor in any scheme: its perplexity has nearly tripled.
constexpr double kAlwaysPoor = 1;
// The default limit is ten baselines, but within these bounds.
constexpr double kLowestLimit = 0.5;
constexpr double kHighestLimit = 3;

// These baselines are the KLs of SmolLM2-135M after rounding to nearest, from the presets' table
// in docs/benchmarks.md. One more bit divides the loss by about four.
double weight_baseline(const Scheme& scheme) {
  const Grid& grid = scheme.grid;
  if (grid.floating && grid.bits == 8) return 0.012;
  const double grouped = 0.32 * std::pow(4.0, 4 - grid.bits);
  return scheme.strategy == Strategy::kGroup ? grouped : 3 * grouped;
}

double activation_baseline(const Grid& grid) {
  if (grid.bits > 4) return grid.floating ? 0.013 : 0.022;
  if (!grid.floating) return 5.3;
  return grid.scaling == Scaling::kNested ? 0.17 : 0.63;
}

// SparseGPT at 2:4 raises that model's loss by 1.3 nats. The cube is a rough fit.
double sparsity_baseline(double share) { return 1.3 * std::pow(share / 0.5, 3); }

double baseline_of(const StoredWeights& weights, double sparsity) {
  double sum = 0;
  double count = 0;
  for (const StoredWeight* weight : weights.quantized()) {
    const Encoding& encoding = weight->layer->encoding;
    const auto size = static_cast<double>(element_count(weight->shape));
    count += size;
    sum += size * weight_baseline(encoding.weights);
    for (const std::optional<Scheme>& activations : {encoding.inputs, encoding.outputs})
      sum += activations ? size * activation_baseline(activations->grid) : 0;
  }
  const std::optional<AttentionScheme>& cache = weights.quantization().attention;
  return std::max(kLeastBaseline, sum / std::max(count, 1.0) + sparsity_baseline(sparsity) +
                                      (cache ? activation_baseline(cache->grid) : 0));
}

double distance_of(const Evaluation& scores, const Changes& changes) {
  return changes.trained ? std::log(scores.perplexity / scores.reference_perplexity.value())
                         : std::max(scores.kl.value(), scores.image_kl.value_or(0));
}

// The block that adds the most to the error of the hidden states.
size_t worst_block(const std::vector<double>& errors) {
  std::vector<double> steps(errors.size());
  std::adjacent_difference(errors.begin(), errors.end(), steps.begin());
  return std::ranges::max_element(steps) - steps.begin();
}

}  // namespace

void give_verdict(Scores& scores, const StoredWeights& weights, const Changes& changes,
                  std::optional<double> max_kl) {
  const double baseline = baseline_of(weights, changes.sparsity);
  const double limit = max_kl.value_or(std::clamp(10 * baseline, kLowestLimit, kHighestLimit));
  const double distance = distance_of(scores, changes);
  const std::string measured =
      changes.trained ? fmt::format("the held-out loss changed by {:+.2g} nats", distance)
                      : fmt::format("the KL is {:.2g}", distance);
  if (std::isnan(distance) || distance > limit) {
    scores.verdict = kRuined;
    scores.verdict_text = fmt::format("Ruined: {}, and the limit is {:.2g}.", measured, limit);
    return;
  }
  const char* good_or_fair = distance > baseline / 2 ? "Fair" : "Good";
  const char* word = distance > std::min(2 * baseline, kAlwaysPoor) ? "Poor" : good_or_fair;
  scores.verdict = lower_case(word);
  scores.verdict_text = fmt::format("{}: {}.", word, measured);
  if ((changes.sparsity > 0 || !weights.quantized().empty()) && baseline < kHighestLimit) {
    scores.verdict_text +=
        fmt::format(" A small model typically has {:.2g} in this scheme.", baseline);
  }
}

void require_usable(const Scores& scores, const Changes& changes, const std::string& output) {
  if (scores.verdict != kRuined) return;
  std::string advice = changes.sparsity > 0
                           ? "less sparsity, or training after pruning"
                           : "a scheme with more bits or without quantized activations";
  if (changes.trained) {
    advice = "more --steps, less sparsity or another learning rate";
  } else if (!changes.calibrated) {
    advice += ", or a method that calibrates, such as `refine`";
  }
  if (!changes.trained && !scores.block_errors.empty()) {
    advice += fmt::format(". Block {} adds the most error, so it may help to ignore its layers",
                          worst_block(scores.block_errors));
  }
  if (constexpr int64_t kShortSample = 16; scores.tokens < kShortSample * scores.rows)
    advice += ". The samples are very short, which overstates the loss, so also try longer ones";
  throw Error(Error::Kind::kQuality,
              fmt::format("The model was not published. {} Its perplexity went from {:.4g} to "
                          "{:.4g}. Try {}. The work is kept in {}: to publish it as it is, repeat "
                          "the job with --max-kl inf; to replace it, pass --overwrite.",
                          scores.verdict_text, scores.reference_perplexity.value(),
                          scores.perplexity, advice, output));
}

void require_measurement(std::optional<double> max_kl, const Source& source,
                         bool has_held_out_samples) {
  if (!max_kl || !std::isfinite(*max_kl)) return;
  if (source.model) source.model->require_head("--max-kl", "Leave out --max-kl.");
  if (has_held_out_samples) return;
  throw InputError(
      "--max-kl needs samples to measure on, and this job has none. Give a --dataset that has "
      "more samples than --samples.");
}

void check_max_kl(std::optional<double> max_kl) {
  if (max_kl && (std::isnan(*max_kl) || *max_kl <= 0))
    throw InputError("--max-kl is {}; expected a number above 0, or inf.", *max_kl);
}

}  // namespace burnish
