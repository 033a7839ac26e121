#include "model/layers/routing.h"

#include <numeric>

#include "backend/training_backend.h"
#include "base/threads.h"
#include "ops/ops.h"

namespace burnish {
namespace {

void score(bool sigmoid, std::span<const float> logits, float* scores) {
  const float top = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (size_t i = 0; i < logits.size(); ++i)
    total += scores[i] = sigmoid ? 1 / (1 + std::exp(-logits[i])) : std::exp(logits[i] - top);
  for (size_t i = 0; !sigmoid && i < logits.size(); ++i) scores[i] /= static_cast<float>(total);
}

std::vector<int32_t> best_of(std::span<const float> merits, int64_t count) {
  std::vector<int32_t> order(merits.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](int32_t a, int32_t b) {
    return merits[a] > merits[b] || (merits[a] == merits[b] && a < b);
  });
  order.resize(count);
  return order;
}

std::vector<int32_t> choose_among(const RoutingRule& rule, const std::vector<float>& merits) {
  if (rule.chosen_groups == rule.groups) return best_of(merits, rule.chosen);
  const int64_t size = std::ssize(merits) / rule.groups;
  std::vector<float> verdicts(rule.groups);
  for (int64_t group = 0; group < rule.groups; ++group) {
    const auto members = std::span(merits).subspan(group * size, size);
    for (const int32_t judge : best_of(members, rule.judges)) verdicts[group] += members[judge];
  }
  std::vector<float> open(merits.size(), -INFINITY);
  for (const int32_t group : best_of(verdicts, rule.chosen_groups))
    std::copy_n(&merits[group * size], size, &open[group * size]);
  return best_of(open, rule.chosen);
}

// With u the gradient by the weights w, and Z what the scores p were divided by:
// by p = (factor * u - [normalizes] * u.w) / Z for the chosen, and then back through the scores.
Tensor by_logits(const Routing& routing, const std::vector<Tensor>& by_weights) {
  const RoutingRule& rule = routing.rule;
  const Tensor& scores = routing.scores;
  std::vector<float> totals(scores.rows(), rule.normalizes ? 1e-20F : 1);
  std::vector<float> along(scores.rows());
  const auto for_each_choice = [&](auto visit) {
    for (size_t expert = 0; expert < by_weights.size(); ++expert) {
      const Routing::Expert& own = routing.experts[expert];
      for (int64_t i = 0; i < std::ssize(own.tokens); ++i)
        visit(own.tokens[i], expert, own.weights[i], *by_weights[expert].row<float>(i));
    }
  };
  for_each_choice([&](int32_t token, size_t expert, float weight, float by_weight) {
    if (!rule.normalizes) return;
    totals[token] += scores.row<float>(token)[expert];
    along[token] += by_weight * weight;
  });
  Tensor result(DType::kF32, scores.shape());
  std::fill_n(result.row<float>(0), element_count(scores.shape()), 0.0F);
  for_each_choice([&](int32_t token, size_t expert, float /*weight*/, float by_weight) {
    result.row<float>(token)[expert] = (rule.factor * by_weight - along[token]) / totals[token];
  });
  for (int64_t token = 0; token < scores.rows(); ++token) {
    const float* p = scores.row<float>(token);
    auto* by = result.row<float>(token);
    const float mean = std::inner_product(p, p + scores.columns(), by, 0.0F);
    for (int64_t j = 0; j < scores.columns(); ++j)
      by[j] = p[j] * (rule.sigmoid ? by[j] * (1 - p[j]) : by[j] - mean);
  }
  return result;
}

void pass_back(const Routing& routing, Tape& tape, const Tensor& gradient) {
  Backend& backend = tape.backend();
  const Tensor ones = ops::ones(backend, {1, gradient.columns()});
  std::vector<Tensor> by_weights;
  for (const auto& [tokens, weights, output] : routing.experts) {
    Tensor& by = by_weights.emplace_back();
    if (tokens.empty()) continue;
    const Tensor own = ops::gather_rows(backend, gradient, tokens);
    tape.add(output, ops::scale(backend, own, weights, {}));
    by = ops::linear(backend, ops::activate(backend, Activation::kIdentity, own, output), ones, {})
             .host();
  }
  if (tape.follows(routing.logits))
    tape.add(routing.logits, backend.upload(by_logits(routing, by_weights)));
}

}  // namespace

Routing Routing::choose(const RoutingRule& rule, const Tensor& logits, const Tensor& bias) {
  const Tensor x = logits.host();
  const int64_t count = x.columns();
  Routing routing{rule, logits, Tensor(DType::kF32, x.shape()), std::vector<Expert>(count)};
  std::vector<std::vector<int32_t>> choices(x.rows());
  parallel_for(x.rows(), grain_for(16 * count), [&](int64_t begin, int64_t end) {
    std::vector<float> merits(count);
    for (int64_t token = begin; token < end; ++token) {
      auto* scores = routing.scores.row<float>(token);
      score(rule.sigmoid, {x.row<float>(token), merits.size()}, scores);
      // A NaN must not break the sort. It reaches the output through the weights.
      for (int64_t j = 0; j < count; ++j)
        merits[j] = std::fmax(scores[j], 0.0F) + (bias.defined() ? bias.row<float>(0)[j] : 0);
      choices[token] = choose_among(rule, merits);
    }
  });
  for (int32_t token = 0; token < x.rows(); ++token) {
    const float* scores = routing.scores.row<float>(token);
    float total = 1e-20F;
    for (const int32_t expert : choices[token]) total += scores[expert];
    for (const int32_t expert : choices[token]) {
      routing.experts[expert].tokens.push_back(token);
      routing.experts[expert].weights.push_back(rule.factor * scores[expert] /
                                                (rule.normalizes ? total : 1));
    }
  }
  return routing;
}

Tensor Routing::mix(ComputeContext compute, int64_t width) const {
  Backend& backend = compute.backend;
  Tensor sum = ops::zeros(backend, DType::kF32, {logits.rows(), width});
  bool followed = compute.follows({&logits});
  for (const auto& [tokens, weights, output] : experts) {
    if (!output.defined()) continue;
    backend.training().scatter_add_rows(ops::scale(backend, output, weights, {}), tokens, sum);
    followed = followed || compute.follows({&output});
  }
  if (followed) {
    compute.tape->record(sum, [routing = *this](Tape& tape, const Tensor& gradient) {
      pass_back(routing, tape, gradient);
    });
  }
  return sum;
}

}  // namespace burnish
