#pragma once

#include <functional>
#include <map>

#include "backend/backend.h"

namespace burnish {

/// A record of operations, along which gradients flow back. It knows a tensor by its memory, so a
/// slice of one has that slice of its gradient. Tensors are F32. Not thread-safe.
class Tape {
 public:
  /// Passes the gradient by an operation's result on to its arguments.
  using Rule = std::function<void(Tape& tape, const Tensor& gradient)>;

  explicit Tape(Backend& backend) : backend_(&backend) {}

  [[nodiscard]] Backend& backend() const { return *backend_; }

  /// Asks for the gradient by `x`, which has no gaps between its rows. It is added to `sum`, if
  /// that is given, and otherwise found by `gradient`.
  void watch(const Tensor& x, const Tensor& sum = {});
  /// Whether `x` is watched, or was computed from something that is.
  [[nodiscard]] bool follows(const Tensor& x) const;
  /// Keeps `result` alive, as the rule does what it needs.
  void record(const Tensor& result, Rule rule);

  /// Shows `listener` the gradient by the last result that was recorded, on its way back.
  void listen(std::function<void(const Tensor& gradient)> listener);

  /// Adds to the gradient by `x`, unless that is not followed. `term` may be kept, but not changed.
  void add(const Tensor& x, const Tensor& term);
  /// The gradient by `x` so far, which the caller may add to in place.
  Tensor sum(const Tensor& x);
  /// Applies the rules from last to first, and forgets each operation as it goes.
  void run_backward();
  /// That by the whole of a tensor, to be read only.
  Tensor gradient(const Tensor& x);

 private:
  struct Node {
    Tensor value;
    Tensor gradient;     // Undefined while it is zero.
    bool owned = false;  // No other node has that memory.
  };

  [[nodiscard]] const Node* find(const Tensor& x) const;
  Node& node_of(const Tensor& x);

  Backend* backend_;
  std::map<const std::byte*, Node, std::less<>> nodes_;  // By where each starts.
  std::vector<std::pair<const std::byte*, Rule>> operations_;
};

/// What operations run on: a back end, and a tape if gradients are wanted.
struct ComputeContext {
  // NOLINTNEXTLINE(google-explicit-constructor): most callers have only a back end.
  ComputeContext(Backend& backend, Tape* tape = nullptr) : backend(backend), tape(tape) {}
  explicit ComputeContext(Tape& tape) : ComputeContext(tape.backend(), &tape) {}

  /// Whether the tape follows any of these, which may be null or undefined.
  [[nodiscard]] bool follows(std::initializer_list<const Tensor*> arguments) const;
  /// For work that has no gradient. There must be no tape.
  [[nodiscard]] Backend& untaped() const;

  Backend& backend;
  Tape* tape;
  /// Nothing will read the result, so `linear` and `add` need only be recorded.
  bool only_records = false;
};

}  // namespace burnish
