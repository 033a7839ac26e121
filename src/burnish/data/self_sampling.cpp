#include "data/self_sampling.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "model/cost.h"
#include "model/decoder.h"
#include "model/memory.h"

namespace burnish {
namespace {

constexpr uint64_t kEvaluationStreams = uint64_t{1} << 32;

}  // namespace

SelfSampling::SelfSampling(const Context& context, const Model& model, int64_t length)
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

  const int64_t weights = memory::weights(model);
  const int64_t row = memory::decoding(model.spec(), length);
  constexpr const char* kAdvice =
      "For its own text the whole model must be in memory. Pass a file as --dataset: that needs "
      "only one block.";
  const std::optional<int64_t> device = context.backend.device_memory();
  if (!device) context.memory.require(weights + row, kAdvice);
  const int64_t spare =
      device ? *device / 4 * 3 - weights - row : context.memory.spare(weights + row);
  if (spare < 0) throw MachineError("The GPU lacks {}. {}", byte_size(-spare), kAdvice);
  rows_at_once_ = 1 + spare / 4 * 3 / row;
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
  return memory::weights(model_) +
         std::min(rows, rows_at_once_) * memory::decoding(model_.spec(), length_);
}

Split SelfSampling::run(Context& context, int64_t calibration_rows, int64_t evaluation_rows,
                        uint64_t seed, const SavedSamples& saved) const {
  Tensor rows = saved.tokens;
  if (rows.dtype() != DType::kI32 ||
      rows.shape() != Shape{calibration_rows + evaluation_rows, length_}) {
    rows = sample(context, calibration_rows, evaluation_rows, seed);
    if (saved.save) saved.save(rows);
  }
  Split split;
  for (int64_t i = 0; i < rows.rows(); ++i) {
    (i < calibration_rows ? split.calibration : split.evaluation)
        .emplace_back(rows.row<int32_t>(i), rows.row<int32_t>(i) + length_);
  }
  return split;
}

Tensor SelfSampling::sample(Context& context, int64_t calibration_rows, int64_t evaluation_rows,
                            uint64_t seed) const {
  std::vector<Random> randoms;
  for (int64_t i = 0; i < calibration_rows; ++i) randoms.emplace_back(seed, i);
  for (int64_t i = 0; i < evaluation_rows; ++i) randoms.emplace_back(seed, kEvaluationStreams + i);
  // The ranks of a sharded model sample together. Otherwise each takes some of the rows.
  const bool together = model_.parameters().ranks() != nullptr;
  const std::span<Random> own =
      together ? std::span(randoms) : context.ranks.share_of(std::span(randoms));
  int64_t at_once = rows_at_once_;
  for (const auto& theirs : context.ranks.gather_lists(std::vector{rows_at_once_}))
    at_once = std::min(at_once, theirs[0]);
  if (std::ssize(own) > at_once)
    context.log.note("Memory allows sampling {} at a time.", count_of(at_once, "row"));

  context.log.begin("sampling text");
  const Decoder decoder(context.backend, model_);
  std::vector<int32_t> tokens;
  for (int64_t first = 0; first < std::ssize(own); first += at_once) {
    const Samples prompts(std::min(at_once, std::ssize(own) - first), {start_token_});
    int64_t length = 0;
    const auto listen = [&](const std::vector<int64_t>& going,
                            const std::vector<int32_t>& /*tokens*/) {
      context.log.advance(cost::decoding(model_.spec(), std::ssize(going), ++length));
    };
    for (const Sample& row : decoder.extend(
             prompts, own.subspan(first), {.max_tokens = length_ - 1, .temperature = 1}, listen)) {
      tokens.push_back(start_token_);
      tokens.insert(tokens.end(), row.begin(), row.end());
    }
  }
  Tensor rows(DType::kI32, {std::ssize(randoms), length_});
  auto* next = rows.row<int32_t>(0);
  for (const std::vector<int32_t>& part :
       together ? std::vector<std::vector<int32_t>>{tokens} : context.ranks.gather_lists(tokens))
    next = std::copy(part.begin(), part.end(), next);
  return rows;
}

}  // namespace burnish
