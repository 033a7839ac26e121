#pragma once

#include <functional>
#include <map>

#include "backend/backend.h"

namespace burnish {

/// A reverse-mode autograd tape. It identifies a tensor by its memory, so a slice of a tensor has
/// the matching slice of its gradient. Tensors are F32. Not thread-safe.
class Tape {
 public:
  /// An operation's backward function. It propagates the gradient of the result to the arguments.
  using Rule = std::function<void(Tape& tape, const Tensor& gradient)>;

  explicit Tape(Backend& backend) : backend_(&backend) {}

  [[nodiscard]] Backend& backend() const { return *backend_; }

  /// Requests the gradient with respect to `x`, which must be contiguous. The gradient is added to
  /// `sum` if that is defined, and is otherwise read with `gradient`.
  void watch(const Tensor& x, const Tensor& sum = {});
  /// Whether `x` needs a gradient: it is watched, or was computed from a watched tensor.
  [[nodiscard]] bool follows(const Tensor& x) const;
  /// Records an operation, and returns its `result`. The tape keeps the result alive, and the rule
  /// must keep its own arguments.
  Tensor record(const Tensor& result, Rule rule);

  /// Adds a backward hook: `listener` receives the gradient of the most recently recorded result.
  void listen(std::function<void(const Tensor& gradient)> listener);

  /// Adds `term` to the gradient of `x`, if `x` needs one. The tape may keep `term`, but never
  /// writes to it.
  void add(const Tensor& x, const Tensor& term);
  /// Adds `terms` to the gradient of a vector that was broadcast over them, such as a bias, if the
  /// vector needs one.
  void add_broadcast(const Tensor& vector, const Tensor& terms);
  /// Returns the gradient of `x` so far, which the caller may add to in place.
  Tensor sum(const Tensor& x);
  /// Runs the backward rules from last to first, and frees each operation as it goes.
  void run_backward();
  /// Returns the gradient of a whole tensor, not of a slice. The caller must not write to it.
  Tensor gradient(const Tensor& x);

 private:
  struct Node {
    Tensor value;
    Tensor gradient;     // Undefined while it is zero.
    bool owned = false;  // Whether no other node shares the gradient's memory.
  };

  [[nodiscard]] const Node* find(const Tensor& x) const;
  Node& node_of(const Tensor& x);

  Backend* backend_;
  std::map<const std::byte*, Node, std::less<>> nodes_;  // Keyed by the value's start address.
  std::vector<std::pair<const std::byte*, Rule>> operations_;
};

/// What operations run on: a back end, which also sets the compute type, and a tape if gradients
/// are wanted.
struct ComputeContext {
  // NOLINTNEXTLINE(google-explicit-constructor): most callers have only a back end.
  ComputeContext(Backend& backend, Tape* tape = nullptr) : backend(backend), tape(tape) {}
  explicit ComputeContext(Tape& tape) : ComputeContext(tape.backend(), &tape) {}

  /// Whether any of `arguments` needs a gradient. Null and undefined tensors are allowed.
  [[nodiscard]] bool follows(std::initializer_list<const Tensor*> arguments) const;
  /// Returns the back end, for work that has no backward rule. Asserts that there is no tape.
  [[nodiscard]] Backend& untaped() const;

  Backend& backend;
  Tape* tape;
  /// Set if nothing will read the result. `linear` and `add` are then recorded but not computed.
  bool only_records = false;
};

}  // namespace burnish
