#include "jobs/self_sampling.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "jobs/cost.h"
#include "jobs/decoder.h"

namespace burnish {
namespace {

constexpr uint64_t kEvaluationStreams = uint64_t{1} << 32;

// The cache and the logits.
int64_t bytes_per_row(const DecoderSpec& spec, int64_t length) {
  int64_t values = spec.vocabulary;
  for (const BlockSpec& block : spec.blocks) {
    values += 2 * length * block.attention.shape.kv_heads * block.attention.shape.head_dim;
  }
  return values * size_of(DType::kF32);
}

}  // namespace

SelfSampling::SelfSampling(const Backend& backend, const Model& model, int64_t length)
    : model_(model), length_(length) {
  std::vector<int64_t> starts = special_tokens(model, "bos_token_id");
  if (starts.empty()) starts = special_tokens(model, "eos_token_id");
  if (starts.empty()) {
    throw InputError(
        "{} names neither a bos_token_id nor an eos_token_id within its vocabulary, "
        "so the model cannot start its own text. Pass a file as --dataset.",
        (model.checkpoint().folder() / kConfigFile).string());
  }
  start_token_ = static_cast<int32_t>(starts[0]);

  const int64_t budget = backend.device_memory().value_or(available_memory()) / 4 * 3;
  const int64_t weights = model.checkpoint().file_bytes();
  rows_at_once_ = (budget - weights) / bytes_per_row(model.spec(), length);
  if (rows_at_once_ < 1) {
    throw InputError(
        "For its own text the whole model must be in memory, which needs {} of the "
        "{} that can be spared. Pass a file as --dataset: that needs only one block.",
        byte_size(weights + bytes_per_row(model.spec(), length)), byte_size(budget));
  }
}

double SelfSampling::cost(int64_t rows) const {
  double total = 0;
  for (int64_t first = 0; first < rows; first += rows_at_once_) {
    for (int64_t length = 1; length < length_; ++length) {
      total += cost::decoding(model_.spec(), std::min(rows_at_once_, rows - first), length);
    }
  }
  return total;
}

int64_t SelfSampling::memory(int64_t rows) const {
  return model_.checkpoint().file_bytes() +
         std::min(rows, rows_at_once_) * bytes_per_row(model_.spec(), length_);
}

Split SelfSampling::run(Job& job, int64_t calibration_rows, int64_t evaluation_rows,
                        uint64_t seed) const {
  std::vector<Random> randoms;
  for (int64_t i = 0; i < calibration_rows; ++i) randoms.emplace_back(seed, i);
  for (int64_t i = 0; i < evaluation_rows; ++i) randoms.emplace_back(seed, kEvaluationStreams + i);
  const int64_t total = std::ssize(randoms);
  if (total > rows_at_once_) {
    job.log.note("Memory allows sampling {} at a time.", count_of(rows_at_once_, "row"));
  }

  job.log.begin("sampling text");
  const Decoder decoder(job.backend, model_);
  Split split;
  for (int64_t first = 0; first < total; first += rows_at_once_) {
    const TokenRows prompts(std::min(rows_at_once_, total - first), {start_token_});
    int64_t length = 0;
    TokenRows rows = decoder.extend(
        prompts, std::span(randoms).subspan(first), {.max_tokens = length_ - 1, .temperature = 1},
        [&](const std::vector<int64_t>& going, const TokenRow& /*tokens*/) {
          job.log.advance(cost::decoding(model_.spec(), std::ssize(going), ++length));
        });
    for (TokenRow& row : rows) {
      row.insert(row.begin(), start_token_);
      const bool calibrates = std::ssize(split.calibration) < calibration_rows;
      (calibrates ? split.calibration : split.evaluation).push_back(std::move(row));
    }
  }
  return split;
}

}  // namespace burnish
