#include "model/layers/routing.h"

#include <numeric>

#include "backend/training_backend.h"
#include "base/threads.h"
#include "ops/ops.h"

namespace burnish {
namespace {

void score(RoutingRule::Scoring scoring, std::span<const float> logits, float* scores) {
  const float top = *std::max_element(logits.begin(), logits.end());
  const auto unnormalized = [&](float x) {
    if (scoring == RoutingRule::kSoftmax) return std::exp(x - top);
    if (scoring == RoutingRule::kSigmoid) return 1 / (1 + std::exp(-x));
    return std::sqrt(std::max(x, 0.0F) + std::log1p(std::exp(-std::fabs(x))));
  };
  double total = 0;
  for (size_t i = 0; i < logits.size(); ++i) total += scores[i] = unnormalized(logits[i]);
  for (size_t i = 0; scoring == RoutingRule::kSoftmax && i < logits.size(); ++i)
    scores[i] /= static_cast<float>(total);
}

// Returns the gradient of a logit, given its score p, the score's gradient, and the dot product of
// all the token's scores with their gradients.
float through_scoring(RoutingRule::Scoring scoring, float p, float gradient, float dot_product) {
  if (scoring == RoutingRule::kSoftmax) return p * (gradient - dot_product);
  if (scoring == RoutingRule::kSigmoid) return p * (gradient * (1 - p));
  return p > 0 ? gradient * -std::expm1(-p * p) / (2 * p) : 0;
}

std::vector<int32_t> top_indices(std::span<const float> choice_scores, int64_t count) {
  std::vector<int32_t> order(choice_scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](int32_t a, int32_t b) {
    return choice_scores[a] > choice_scores[b] || (choice_scores[a] == choice_scores[b] && a < b);
  });
  order.resize(count);
  return order;
}

std::vector<int32_t> choose_among(const RoutingRule& rule,
                                  const std::vector<float>& choice_scores) {
  if (rule.top_groups == rule.groups) return top_indices(choice_scores, rule.top_k);
  const int64_t size = std::ssize(choice_scores) / rule.groups;
  std::vector<float> group_scores(rule.groups);
  for (int64_t group = 0; group < rule.groups; ++group) {
    const auto members = std::span(choice_scores).subspan(group * size, size);
    for (const int32_t expert : top_indices(members, rule.group_top_k))
      group_scores[group] += members[expert];
  }
  std::vector<float> allowed(choice_scores.size(), -INFINITY);
  for (const int32_t group : top_indices(group_scores, rule.top_groups))
    std::copy_n(&choice_scores[group * size], size, &allowed[group * size]);
  return top_indices(allowed, rule.top_k);
}

// Let u be the gradient of the routing weights w, and Z the sum that the scores p were divided by.
// The gradient of a chosen score is (factor * u - [normalizes] * u.w) / Z. It then goes back
// through the scoring function.
Tensor logit_gradients(const Routing& routing, const std::vector<Tensor>& weight_gradients) {
  const RoutingRule& rule = routing.rule;
  const Tensor& scores = routing.scores;
  std::vector<float> totals(scores.rows(), rule.normalizes ? 1e-20F : 1);
  std::vector<float> dot_products(scores.rows());
  const auto for_each_choice = [&](auto visit) {
    for (size_t expert = 0; expert < weight_gradients.size(); ++expert) {
      const Routing::Expert& own = routing.experts[expert];
      for (int64_t i = 0; i < std::ssize(own.tokens); ++i)
        visit(own.tokens[i], expert, own.weights[i], *weight_gradients[expert].row<float>(i));
    }
  };
  for_each_choice([&](int32_t token, size_t expert, float weight, float weight_gradient) {
    if (!rule.normalizes) return;
    totals[token] += scores.row<float>(token)[expert];
    dot_products[token] += weight_gradient * weight;
  });
  Tensor result(DType::kF32, scores.shape());
  std::fill_n(result.row<float>(0), element_count(scores.shape()), 0.0F);
  for_each_choice([&](int32_t token, size_t expert, float /*weight*/, float weight_gradient) {
    result.row<float>(token)[expert] +=
        (rule.factor * weight_gradient - dot_products[token]) / totals[token];
  });
  for (int64_t token = 0; token < scores.rows(); ++token) {
    const float* p = scores.row<float>(token);
    auto* gradient = result.row<float>(token);
    const float mean = std::inner_product(p, p + scores.columns(), gradient, 0.0F);
    for (int64_t j = 0; j < scores.columns(); ++j)
      gradient[j] = through_scoring(rule.scoring, p[j], gradient[j], mean);
  }
  return result;
}

void backward(const Routing& routing, Tape& tape, const Tensor& gradient) {
  Backend& backend = tape.backend();
  const Tensor ones = ops::ones(backend, {1, gradient.columns()});
  std::vector<Tensor> weight_gradients;
  for (const auto& [tokens, weights, output] : routing.experts) {
    Tensor& weight_gradient = weight_gradients.emplace_back();
    if (tokens.empty()) continue;
    const Tensor own = ops::gather_rows(backend, gradient, tokens);
    tape.add(output, ops::scale(backend, own, weights, {}));
    weight_gradient =
        ops::linear(backend, ops::activate(backend, Activation::kIdentity, own, output), ones, {})
            .host();
  }
  if (tape.follows(routing.logits) && !routing.rule.weights_inputs)
    tape.add(routing.logits, backend.upload(logit_gradients(routing, weight_gradients)));
}

}  // namespace

Routing Routing::choose(const RoutingRule& rule, const Tensor& logits, const Tensor& bias,
                        std::span<const int32_t> given) {
  const Tensor x = logits.host();
  const int64_t count = x.columns();
  Routing routing{rule, logits, Tensor(DType::kF32, x.shape()), std::vector<Expert>(count)};
  std::vector<std::vector<int32_t>> choices(x.rows());
  parallel_for(x.rows(), grain_for(16 * count), [&](int64_t begin, int64_t end) {
    std::vector<float> choice_scores(count);
    for (int64_t token = begin; token < end; ++token) {
      auto* scores = routing.scores.row<float>(token);
      score(rule.scoring, {x.row<float>(token), choice_scores.size()}, scores);
      // A NaN must not break the sort. It reaches the output through the weights.
      for (int64_t j = 0; j < count; ++j)
        choice_scores[j] =
            std::fmax(scores[j], 0.0F) + (bias.defined() ? bias.row<float>(0)[j] : 0);
      choices[token] = given.empty() ? choose_among(rule, choice_scores)
                                     : std::vector(given.begin() + token * rule.top_k,
                                                   given.begin() + (token + 1) * rule.top_k);
    }
  });
  for (int32_t token = 0; token < x.rows(); ++token) {
    const float* scores = routing.scores.row<float>(token);
    float total = 1e-20F;
    for (const int32_t expert : choices[token]) total += scores[expert];
    for (const int32_t expert : choices[token]) {
      routing.experts[expert].tokens.push_back(token);
      routing.experts[expert].weights.push_back(
          rule.weights_inputs ? 1 : rule.factor * scores[expert] / (rule.normalizes ? total : 1));
    }
  }
  return routing;
}

Tensor Routing::mix(ComputeContext compute, int64_t width) const {
  Backend& backend = compute.backend;
  Tensor sum = ops::zeros(backend, DType::kF32, {logits.rows(), width});
  bool recorded = compute.follows({&logits});
  for (const auto& [tokens, weights, output] : experts) {
    if (!output.defined()) continue;
    backend.training().scatter_add_rows(ops::scale(backend, output, weights, {}), tokens, sum);
    recorded = recorded || compute.follows({&output});
  }
  if (!recorded) return sum;
  return compute.tape->record(sum, [routing = *this](Tape& tape, const Tensor& gradient) {
    backward(routing, tape, gradient);
  });
}

}  // namespace burnish
