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
        "{} names neither a bos_token_id nor an eos_token_id within its vocabulary, so the model "
        "cannot start generating its own text. Pass a file as --dataset.",
        (model.checkpoint().folder() / kConfigFile).string());
  }
  start_token_ = static_cast<int32_t>(starts[0]);

  const int64_t weights = memory::weights(model);
  const int64_t sample_bytes = memory::decoding(model.spec(), length);
  constexpr const char* kAdvice =
      "To generate its own text, the whole model must be in memory. Pass a file as --dataset, "
      "which needs only one block in memory.";
  const std::optional<int64_t> device = context.backend.device_memory();
  if (!device) context.memory.require(weights + sample_bytes, kAdvice);
  const int64_t spare = device ? *device / 4 * 3 - weights - sample_bytes
                               : context.memory.spare(weights + sample_bytes);
  if (spare < 0) throw MachineError("The GPU lacks {}. {}", byte_size(-spare), kAdvice);
  batch_size_ = 1 + spare / 4 * 3 / sample_bytes;
}

double SelfSampling::cost(int64_t samples) const {
  double total = 0;
  for (int64_t first = 0; first < samples; first += batch_size_) {
    for (int64_t length = 1; length < length_; ++length) {
      total += cost::decoding(model_.spec(), std::min(batch_size_, samples - first), length);
    }
  }
  return total;
}

int64_t SelfSampling::memory(int64_t samples) const {
  return memory::weights(model_) +
         std::min(samples, batch_size_) * memory::decoding(model_.spec(), length_);
}

Split SelfSampling::run(Context& context, int64_t calibration_samples, int64_t evaluation_samples,
                        uint64_t seed, const SavedSamples& saved) const {
  Tensor samples = saved.tokens;
  if (samples.dtype() != DType::kI32 ||
      samples.shape() != Shape{calibration_samples + evaluation_samples, length_}) {
    samples = generate_tokens(context, calibration_samples, evaluation_samples, seed);
    if (saved.save) saved.save(samples);
  }
  Split split;
  for (int64_t i = 0; i < samples.rows(); ++i) {
    (i < calibration_samples ? split.calibration : split.evaluation)
        .emplace_back(samples.row<int32_t>(i), samples.row<int32_t>(i) + length_);
  }
  return split;
}

Tensor SelfSampling::generate_tokens(Context& context, int64_t calibration_samples,
                                     int64_t evaluation_samples, uint64_t seed) const {
  std::vector<Random> randoms;
  for (int64_t i = 0; i < calibration_samples; ++i) randoms.emplace_back(seed, i);
  for (int64_t i = 0; i < evaluation_samples; ++i)
    randoms.emplace_back(seed, kEvaluationStreams + i);
  // The ranks of a sharded model generate together. Otherwise each rank generates some of the
  // samples.
  const bool together = model_.parameters().ranks() != nullptr;
  const std::span<Random> own =
      together ? std::span(randoms) : context.ranks.share_of(std::span(randoms));
  int64_t batch_size = batch_size_;
  for (const auto& theirs : context.ranks.gather_lists(std::vector{batch_size_}))
    batch_size = std::min(batch_size, theirs[0]);
  if (std::ssize(own) > batch_size)
    context.log.note("Memory allows generating {} at a time.", count_of(batch_size, "sample"));

  context.log.begin("sampling text");
  const Decoder decoder(context.backend, model_);
  std::vector<int32_t> tokens;
  for (int64_t first = 0; first < std::ssize(own); first += batch_size) {
    const Samples prompts(std::min(batch_size, std::ssize(own) - first), {start_token_});
    int64_t length = 0;
    const auto on_step = [&](const std::vector<int64_t>& unfinished,
                             const std::vector<int32_t>& /*tokens*/) {
      context.log.advance(cost::decoding(model_.spec(), std::ssize(unfinished), ++length));
    };
    for (const Sample& sample : decoder.extend(
             prompts, own.subspan(first), {.max_tokens = length_ - 1, .temperature = 1}, on_step)) {
      tokens.push_back(start_token_);
      tokens.insert(tokens.end(), sample.begin(), sample.end());
    }
  }
  Tensor samples(DType::kI32, {std::ssize(randoms), length_});
  auto* next = samples.row<int32_t>(0);
  for (const std::vector<int32_t>& part :
       together ? std::vector<std::vector<int32_t>>{tokens} : context.ranks.gather_lists(tokens))
    next = std::copy(part.begin(), part.end(), next);
  return samples;
}

}  // namespace burnish
