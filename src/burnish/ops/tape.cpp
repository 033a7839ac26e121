#include "ops/tape.h"

#include "base/error.h"
#include "ops/ops.h"

namespace burnish {
namespace {

const std::byte* start_of(const Tensor& x) { return x.storage().get(); }

}  // namespace

void Tape::watch(const Tensor& x, const Tensor& sum) {
  BURNISH_ASSERT(x.dtype() == DType::kF32 && (x.stride() == x.columns() || x.rows() == 1));
  nodes_[start_of(x)] = {x, sum, sum.defined()};
}

const Tape::Node* Tape::find(const Tensor& x) const {
  const auto after = nodes_.upper_bound(start_of(x));
  if (!x.defined() || after == nodes_.begin()) return nullptr;
  const auto& [start, node] = *std::prev(after);
  return std::less<>()(start_of(x), start + node.value.storage_bytes()) ? &node : nullptr;
}

Tape::Node& Tape::node_of(const Tensor& x) {
  BURNISH_ASSERT(follows(x));
  return nodes_.at(start_of(find(x)->value));
}

bool Tape::follows(const Tensor& x) const { return find(x) != nullptr; }

Tensor Tape::record(const Tensor& result, Rule rule) {
  watch(result);
  operations_.emplace_back(start_of(result), std::move(rule));
  return result;
}

void Tape::listen(std::function<void(const Tensor& gradient)> listener) {
  Rule& rule = operations_.back().second;
  rule = [rule = std::move(rule), listener = std::move(listener)](Tape& tape,
                                                                  const Tensor& gradient) {
    listener(gradient);
    rule(tape, gradient);
  };
}

// Most tensors are used once, so the first term becomes the gradient without a copy or an addition.
void Tape::add(const Tensor& x, const Tensor& term) {
  if (!follows(x)) return;
  Node& node = node_of(x);
  if (node.owned || x.storage_bytes() < node.value.storage_bytes()) {
    const Tensor total = sum(x);
    return backend_->add(total, term, total);
  }
  node.owned = node.gradient.defined();
  const Tensor alike = term.rows() == node.value.rows() ? term : term.reshape(node.value.shape());
  node.gradient = node.owned ? ops::add(*backend_, node.gradient, alike) : alike;
}

void Tape::add_broadcast(const Tensor& vector, const Tensor& terms) {
  if (!follows(vector)) return;
  const int64_t runs = element_count(terms.shape()) / vector.columns();
  backend_->gemm(ops::ones(*backend_, {1, runs}), terms.reshape({runs, vector.columns()}),
                 {.accumulate = true}, sum(vector));
}

Tensor Tape::sum(const Tensor& x) {
  Node& node = node_of(x);
  if (!std::exchange(node.owned, true)) {
    node.gradient = node.gradient.defined()
                        ? ops::copy(*backend_, node.gradient)
                        : ops::zeros(*backend_, DType::kF32, node.value.shape());
  }
  const std::shared_ptr<std::byte>& storage = node.gradient.storage();
  return x.over({storage, storage.get() + (start_of(x) - start_of(node.value))},
                node.gradient.device());
}

void Tape::run_backward() {
  for (; !operations_.empty(); operations_.pop_back()) {
    const auto& [result, rule] = operations_.back();
    const Tensor gradient = nodes_.extract(result).mapped().gradient;
    if (gradient.defined()) rule(*this, gradient);
  }
}

Tensor Tape::gradient(const Tensor& x) {
  const Tensor& known = node_of(x).gradient;
  return known.defined() ? known : sum(x);
}

bool ComputeContext::follows(std::initializer_list<const Tensor*> arguments) const {
  return tape != nullptr && std::any_of(arguments.begin(), arguments.end(), [&](const Tensor* x) {
           return x != nullptr && tape->follows(*x);
         });
}

Backend& ComputeContext::untaped() const {
  BURNISH_ASSERT(tape == nullptr);
  return backend;
}

}  // namespace burnish
