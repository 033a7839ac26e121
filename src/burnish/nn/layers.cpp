#include "nn/layers.h"

#include "ranks/tensors.h"

namespace burnish {
namespace {

// What is done to a whole token must not depend on where it is cut.
Tensor sum_shares(Backend& backend, const Linear& linear, const Linear::Share& share, Tensor x) {
  const auto& [ranks, given, held] = share;
  const bool needs_all = linear.before || (linear.inputs && linear.inputs->scheme.dynamic);
  if (needs_all) x = gather_columns(backend, *ranks, x);
  x = linear.take_in(backend, x);
  if (needs_all) x = x.slice_columns(given.begin, given.end);
  if (held != given) {
    const Tensor padded = ops::zeros(backend, DType::kF32, {x.rows(), held.size()});
    backend.copy(x, padded.slice_columns(given.begin - held.begin, given.end - held.begin));
    x = padded;
  }
  x = linear.multiply(backend, x, {});
  sum_over(backend, *ranks, x);
  if (!linear.bias.defined()) return x;
  return ops::add(backend, x,
                  ops::gather_rows(backend, linear.bias, std::vector<int32_t>(x.rows())));
}

}  // namespace

Tensor take_columns(Engine engine, const Tensor& x, const Intervals& runs) {
  std::vector<Tensor> parts;
  for (const auto [begin, end] : runs) parts.push_back(x.slice_columns(begin, end));
  return ops::join_columns(engine, parts);
}

Tensor pick(Engine engine, std::span<const Tensor> outputs, const Columns& columns) {
  const auto [linear, start, run, count, period] = columns;
  const Tensor& x = outputs[linear];
  if (count == 1) return x.slice_columns(start, start + run);
  const Tensor runs = x.reshape({x.rows() * count, period}).slice_columns(start, start + run);
  return ops::contiguous(engine, runs).reshape({x.rows(), count * run});
}

Tensor Linear::take_in(Engine engine, Tensor x) const {
  if (before) x = (*before)(engine, x);
  return inputs ? (*inputs)(engine.untaped(), x) : x;
}

Tensor Linear::multiply(Engine engine, const Tensor& x, const Tensor& addend) const {
  if (compact) return compact->multiply(engine.untaped(), x, addend);
  Tensor product = ops::linear(engine, x, weight, addend);
  if (listener && engine.follows({&product})) engine.tape->listen(std::bind_front(listener, x));
  return product;
}

Tensor Linear::operator()(Engine engine, const Tensor& x) const {
  engine.only_records = engine.only_records && !after;
  Tensor y = share ? sum_shares(engine.untaped(), *this, *share, x)
                   : multiply(engine, take_in(engine, x), bias);
  if (outputs) y = (*outputs)(engine.untaped(), y);
  if (after) y = (*after)(engine, y);
  return kept.empty() ? y : take_columns(engine, y, kept);
}

Tensor Norm::factors(Engine engine) const {
  return adds_one ? ops::add(engine, gain, ops::ones(engine.backend, gain.shape())) : gain;
}

void Norm::set_factors(Backend& backend, const Tensor& factors) {
  gain = adds_one ? ops::subtract(backend, factors, ops::ones(backend, gain.shape())) : factors;
}

Tensor Neck::operator()(Engine engine, Tensor hidden) const {
  if (norm) hidden = (*norm)(engine, hidden);
  return narrowing ? (*narrowing)(engine, hidden) : hidden;
}

Tensor Head::operator()(Engine engine, const Tensor& hidden) const {
  Tensor logits = projection(engine, neck(engine, hidden));
  if (cap > 0) logits = ops::activate(engine, {Activation::kSoftCap, cap}, logits, {});
  return ranks != nullptr ? gather_columns(engine.untaped(), *ranks, logits) : logits;
}

}  // namespace burnish
