#include "algorithms/auto_round.h"

#include <numeric>
#include "algorithms/stats/columns.h"
#include "backend/training_backend.h"
#include "base/random.h"
#include "execution/collectives.h"

namespace burnish {
namespace {

// Some samples, and the dense block's output for them.
struct Example {
  Batch batch;
  Tensor target;
  std::vector<float> weights;  // The weight of each token's squared error.

  [[nodiscard]] int64_t size() const { return target.rows(); }
};

// The next norm divides each token by its RMS, so a token's error is measured relative to its RMS.
// Otherwise the few tokens with massive activations would decide the sign of every gradient.
std::vector<float> weights_of(Backend& backend, const Tensor& target) {
  std::vector<float> weights = mean_squares_of_rows(backend, target);
  for (float& weight : weights) weight = weight > 1e-30F ? 1 / weight : 0;
  return weights;
}

std::vector<Example> split_into_samples(Backend& backend, const std::vector<Batch>& inputs,
                                        const std::vector<Batch>& targets) {
  std::vector<Example> samples;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const auto& [segment, rows] : inputs[i].segment_rows()) {
      const Tensor target = targets[i].hidden.slice_rows(rows.begin, rows.end);
      samples.push_back(
          {inputs[i].part(segment, rows), target, weights_of(backend, backend.upload(target))});
    }
  }
  return samples;
}

// Concatenates single samples into one batch on the device.
Example join(Backend& backend, std::span<const Example> samples) {
  const auto rows_of = [&](const auto& tensor_of) {
    std::vector<Tensor> parts;
    for (const Example& sample : samples) parts.push_back(backend.upload(tensor_of(sample)));
    return parts[0].defined() ? ops::join_rows(backend, parts) : Tensor();
  };
  Example joined;
  joined.batch.rotation = rows_of([](const Example& sample) { return sample.batch.rotation; });
  joined.batch.hidden = rows_of([](const Example& sample) { return sample.batch.hidden; });
  joined.target = rows_of([](const Example& sample) { return sample.target; });
  for (const Example& owner : samples) {
    // A sample has no chosen keys if its batch was short enough for dense attention.
    for (const auto& entry : owner.batch.named) {
      if (joined.batch.named.contains(entry.first)) continue;
      joined.batch.named[entry.first] = rows_of([&](const Example& sample) {
        const auto found = sample.batch.named.find(entry.first);
        if (found != sample.batch.named.end()) return found->second;
        return ops::zeros(backend, DType::kF32, {sample.size(), entry.second.columns()});
      });
    }
  }
  for (const auto& [batch, target, weights] : samples) {
    joined.batch.segments.push_back(batch.segments[0]);
    joined.weights.insert(joined.weights.end(), weights.begin(), weights.end());
  }
  return joined;
}

// The loss: the weighted squared error, summed over all ranks.
double error_on(Backend& backend, Ranks& ranks, const Block& block,
                std::span<const Example> samples) {
  double error = 0;
  for (const auto group : batch_samples(samples, backend.sizes().batch_tokens)) {
    auto [batch, target, weights] = join(backend, group);
    block.forward(backend, batch);
    const std::vector<float> squares =
        mean_squares_of_rows(backend, ops::subtract(backend, batch.hidden, target));
    error = std::inner_product(squares.begin(), squares.end(), weights.begin(), error);
  }
  return ranks.total(error);
}

LearnedRounding start_from(Backend& backend, const TunedLayer& layer) {
  const auto& weight = std::get<Tensor>(layer.linear->weight);
  const Shape& parts = layer.params.scales.shape();
  LearnedRounding state{.weights = ops::to_float(backend, weight),
                        .dtype = weight.dtype(),
                        .keeps_zeros = layer.pruned,
                        .offsets = ops::zeros(backend, DType::kF32, weight.shape()),
                        .clips = ops::ones(backend, {parts[0], 2 * parts[1]}),
                        .params = layer.params,
                        .rounded = backend.empty(DType::kF32, weight.shape())};
  backend.training().tune_rounding({}, 0, state);
  return state;
}

}  // namespace

TunedBlock learn_rounding(Backend& backend, Ranks& ranks, const Block& block,
                          const std::vector<TunedLayer>& layers, const std::vector<Batch>& inputs,
                          const std::vector<Batch>& targets, const AutoRoundOptions& options,
                          uint64_t seed, const std::function<void(const Batch&)>& on_step) {
  std::vector<LearnedRounding> states;
  std::vector<Weight> originals;
  Tape parameters(backend);
  for (const TunedLayer& layer : layers) {
    const Tensor rounded = states.emplace_back(start_from(backend, layer)).rounded;
    originals.push_back(std::exchange(layer.linear->weight, rounded));
    parameters.watch(rounded, ops::zeros(backend, DType::kF32, rounded.shape()));
  }

  std::vector<Example> samples = split_into_samples(backend, inputs, targets);
  // Each rank supplies its part of a batch from its own samples.
  const size_t size = std::min<size_t>(ceil_div(options.batch_size, ranks.count()), samples.size());
  const std::vector<Example> probe_samples(samples.begin(),
                                           samples.begin() + static_cast<int64_t>(size));
  const double initial_error = error_on(backend, ranks, block, probe_samples);
  Random random(seed);
  for (int64_t step = 0; step < options.steps; ++step) {
    const size_t position = step % (samples.size() / size);
    if (position == 0) random.shuffle(samples);
    const auto drawn = std::span<const Example>(samples).subspan(position * size, size);
    for (const auto group : batch_samples(drawn, backend.sizes().batch_tokens)) {
      auto [batch, target, weights] = join(backend, group);
      Tape tape = parameters;
      block.forward(ComputeContext(tape), batch);
      tape.add(batch.hidden,
               ops::scale(backend, ops::subtract(backend, batch.hidden, target), weights, {}));
      tape.run_backward();
      on_step(batch);
    }
    const double left = 1 - static_cast<double>(step) / static_cast<double>(options.steps);
    const double rate = left * options.rate.value_or(1 / static_cast<double>(options.steps));
    for (const LearnedRounding& state : states) {
      const Tensor gradient = parameters.sum(state.rounded);
      all_reduce(backend, ranks, gradient);
      backend.training().tune_rounding(gradient, static_cast<float>(rate), state);
      backend.fill_zero(gradient);
    }
  }

  parameters = Tape(backend);  // Frees the gradients, to make room for the codes.
  TunedBlock learned{.improved = error_on(backend, ranks, block, probe_samples) < initial_error};
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].linear->weight = originals[i];
    if (!learned.improved) states[i] = start_from(backend, layers[i]);
    learned.weights.push_back(
        {ops::encode(backend, states[i].rounded, states[i].params), states[i].params});
  }
  return learned;
}

}  // namespace burnish
