#include "pipeline/calibration/backward_pass.h"

#include "backend/training_backend.h"
#include "base/random.h"
#include "model/cost.h"
#include "training/backprop.h"

namespace burnish {
namespace {

constexpr int64_t kEnoughTokens = 16384;

std::vector<int64_t> leading_samples(std::vector<int64_t> lengths, int ranks) {
  int64_t count = 0;
  for (int64_t tokens = 0;
       count < std::ssize(lengths) && (tokens < kEnoughTokens || count < ranks);)
    tokens += lengths[count++];
  lengths.resize(count);
  return lengths;
}

Tensor sampled_loss_gradient(Backend& backend, const Tensor& logits, Random& random) {
  std::vector<double> draws(logits.rows());
  for (double& draw : draws) draw = random.uniform();
  Tensor gradient = backend.empty(DType::kF32, logits.shape());
  backend.training().prediction_gradient(logits, {}, backend.sample(logits, 1, draws), 1, gradient);
  return gradient;
}

void advance(Log& log, const BlockSpec& block, const Batch& batch, double passes) {
  for (const int64_t length : batch.lengths()) log.advance(passes * cost::forward(block, length));
}

void connect(Block& block, const std::vector<BackwardPass::Listener*>& listeners) {
  for (Stage& stage : block.stages()) {
    for (Linear& linear : stage.linears) {
      linear.listener = [&listeners, &linear](const Tensor& input, const Tensor& gradient) {
        for (auto* listener : listeners) listener->add_gradient(linear.name, input, gradient);
      };
    }
  }
}

}  // namespace

void BackwardPass::run(std::span<const Sample> samples, uint64_t seed,
                       const std::vector<Listener*>& listeners) const {
  samples = own_samples(
      job_, samples.first(leading_samples(lengths_of(samples), job_.ranks.count()).size()));
  Backend& backend = job_.backend.with_compute_type(ComputeType::kAny16Bit);
  Activations activations = embed_samples(job_, model_, samples, {});
  std::vector<Activations> inputs;
  for (int64_t index = 0; index < model_.block_count(); ++index) {
    const Block block = load_dense_block(job_.backend, model_, index);
    inputs.push_back(activations);
    for (Batch& cached : activations) {
      Batch batch = fetch(backend, cached);
      block.forward(backend, batch);
      model_.check_output(backend, batch, index);
      replace_hidden(job_, cached, batch);
      advance(job_.log, model_.spec().blocks[index], batch, 1);
    }
  }

  std::vector<Tensor> gradients = predict(samples, activations, seed);
  std::vector<SharedGradients> shared(activations.size());
  for (int64_t index = model_.block_count() - 1; index >= 0; --index, inputs.pop_back()) {
    Block block = load_dense_block(job_.backend, model_, index);
    connect(block, listeners);
    for (Listener* listener : listeners) listener->open(index);
    for (size_t i = 0; i < activations.size(); ++i) {
      Batch batch = fetch(backend, std::move(inputs.back()[i]));
      const Tensor input = batch.hidden;
      Tape tape(backend);
      tape.watch(input);
      shared[i].watch(tape, model_.spec().blocks[index], batch);
      ComputeContext compute(tape);
      compute.only_records = true;
      block.forward(compute, batch);
      tape.add(batch.hidden, backend.upload(std::exchange(gradients[i], {})));
      shared[i].seed(tape, model_.spec().blocks[index], batch);
      tape.run_backward();
      gradients[i] = job_.activation_cache->put(tape.gradient(input));
      backend.wait();
      advance(job_.log, model_.spec().blocks[index], batch, 2);
    }
    for (Listener* listener : listeners) listener->close(index, block);
  }
}

std::vector<Tensor> BackwardPass::predict(std::span<const Sample> samples,
                                          const Activations& activations, uint64_t seed) const {
  Backend& backend = job_.backend.with_compute_type(ComputeType::kAny16Bit);
  Head head = model_.load_head(backend);
  head.projection = {.weight = ops::to_float(backend, head.projection.weight),
                     .bias = head.projection.bias};
  const int64_t step = logit_rows(backend.sizes(), model_.spec());
  Random random(seed, job_.ranks.own());
  std::vector<Tensor> gradients;
  for (const Batch& batch : activations) {
    const std::vector<int32_t> predicting =
        Predictions(samples.first(batch.segments.size()), Predictions::kScoring).rows;
    samples = samples.subspan(batch.segments.size());
    const Tensor hidden = backend.upload(batch.hidden);
    Tape tape(backend);
    tape.watch(hidden);
    for (std::span<const int32_t> left = predicting; !left.empty();) {
      const auto some = left.first(std::min(step, std::ssize(left)));
      left = left.subspan(some.size());
      const Tensor logits =
          head(ComputeContext(tape), ops::gather_rows(ComputeContext(tape), hidden, some));
      tape.add(logits, sampled_loss_gradient(backend, logits, random));
      tape.run_backward();
    }
    gradients.push_back(job_.activation_cache->put(tape.gradient(hidden)));
    job_.log.advance(2 * cost::scoring(model_.spec(), hidden.rows()));
  }
  return gradients;
}

double BackwardPass::cost(const Model& model, const std::vector<int64_t>& lengths, int ranks) {
  double total = 0;
  for (const int64_t length : leading_samples(lengths, ranks)) {
    total += 2 * cost::scoring(model.spec(), length);
    for (const BlockSpec& block : model.spec().blocks) total += 3 * cost::forward(block, length);
  }
  return total;
}

// The head is converted to float32, and so is each weight while the gradient passes through it.
memory::MemoryEstimate BackwardPass::memory(WorkSizes sizes, const Model& model,
                                            const std::vector<int64_t>& lengths, int ranks,
                                            int64_t held) {
  const DecoderSpec& spec = model.spec();
  const BlockSpec& block = spec.largest_block();
  const int64_t widest = max_over(block.linears(), [](auto& one) { return weight_count({one}); });
  const int64_t blocks = memory::loaded(sizes, model, lengths) + memory::kFloat * widest +
                         2 * memory::forward(sizes, block, lengths) +
                         memory::taped_experts(sizes, block, lengths);
  const int64_t logits =
      std::min(logit_rows(sizes, spec), memory::batch_tokens(sizes, lengths)) * spec.vocabulary;
  const int64_t head = 6 * weight_count({spec.head}) + 3 * memory::kFloat * logits;
  return {std::max(blocks + held, head),
          memory::hidden(spec, leading_samples(lengths, ranks), model.block_count() + 2)};
}

}  // namespace burnish
