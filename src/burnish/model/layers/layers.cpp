#include "model/layers/layers.h"

#include "execution/collectives.h"

namespace burnish {
namespace {

// Runs a row-parallel layer. Rotations and dynamic scales depend on all of a token's channels, so
// for those the input is all-gathered first.
Tensor row_parallel(Backend& backend, const Linear& linear, const Linear::Share& share, Tensor x) {
  const auto& [ranks, given, held] = share;
  const bool needs_all = linear.before || (linear.inputs && linear.inputs->scheme.dynamic);
  if (needs_all) x = gather_columns(backend, *ranks, x);
  x = linear.prepare_input(backend, x);
  if (needs_all) x = x.slice_columns(given.begin, given.end);
  if (held != given) {
    const Tensor padded = ops::zeros(backend, DType::kF32, {x.rows(), held.size()});
    backend.copy(x, padded.slice_columns(given.begin - held.begin, given.end - held.begin));
    x = padded;
  }
  x = linear.multiply(backend, x, {});
  all_reduce(backend, *ranks, x);
  if (!linear.bias.defined()) return x;
  return ops::add(backend, x,
                  ops::gather_rows(backend, linear.bias, std::vector<int32_t>(x.rows())));
}

}  // namespace

Tensor take_columns(ComputeContext compute, const Tensor& x, const Intervals& runs) {
  const auto slice = [&](Interval run) { return x.slice_columns(run.begin, run.end); };
  return ops::join_columns(compute, map_to_vector(runs, slice));
}

Tensor pick(ComputeContext compute, std::span<const Tensor> outputs, const Columns& columns) {
  const auto [linear, start, run, count, period] = columns;
  const Tensor& x = outputs[linear];
  if (count == 1) return x.slice_columns(start, start + run);
  const Tensor runs = x.reshape({x.rows() * count, period}).slice_columns(start, start + run);
  return ops::contiguous(compute, runs).reshape({x.rows(), count * run});
}

Tensor Linear::prepare_input(ComputeContext compute, Tensor x) const {
  if (before) x = (*before)(compute, x);
  // Rounding has no gradient, so a pass that takes gradients leaves it out.
  return inputs && compute.tape == nullptr ? (*inputs)(compute.backend, x) : x;
}

Tensor Linear::multiply(ComputeContext compute, const Tensor& x, const Tensor& addend) const {
  if (compact) return compact->multiply(compute.untaped(), x, addend);
  Tensor product = ops::linear(compute, x, weight, addend);
  if (!listener || compute.tape == nullptr) return product;
  // The output has a gradient even if the input is a constant, such as a row of an embedding.
  if (!compute.follows({&product})) compute.tape->record(product, [](Tape&, const Tensor&) {});
  compute.tape->listen(std::bind_front(listener, x));
  return product;
}

Tensor Linear::operator()(ComputeContext compute, const Tensor& x) const {
  compute.only_records = compute.only_records && !after;
  Tensor y = share ? row_parallel(compute.untaped(), *this, *share, x)
                   : multiply(compute, prepare_input(compute, x), bias);
  if (outputs && compute.tape == nullptr) y = (*outputs)(compute.backend, y);
  if (after) y = (*after)(compute, y);
  return kept.empty() ? y : take_columns(compute, y, kept);
}

Tensor Norm::factors(ComputeContext compute) const {
  return adds_one ? ops::shift(compute, gain, 1) : gain;
}

void Norm::set_factors(Backend& backend, const Tensor& factors) {
  gain = adds_one ? ops::shift(backend, factors, -1) : factors;
}

Tensor FinalLayers::operator()(ComputeContext compute, Tensor hidden) const {
  if (mixer) hidden = mixer(compute, hidden).input;
  if (norm) hidden = (*norm)(compute, hidden);
  return narrowing ? (*narrowing)(compute, hidden) : hidden;
}

Tensor Head::operator()(ComputeContext compute, const Tensor& hidden) const {
  Tensor logits = projection(compute, final_layers(compute, hidden));
  if (scale != 1) logits = ops::scale(compute, logits, scale);
  if (cap > 0) logits = ops::activate(compute, {Activation::kSoftCap, cap}, logits, {});
  return ranks != nullptr ? gather_columns(compute.untaped(), *ranks, logits) : logits;
}

}  // namespace burnish
