// Linear recurrences, and their backward pass.
//
// The backward pass needs no kernel of its own and stores no states, because each gradient is
// itself the output of a recurrence. For one head, let P be the state after a token's decay, S the
// state after its update u = strength * residual, and G the gradient of S. Then:
//
//   G = (the next token's decay) * (the next token's gradient of P) + query^T d_out
//   d_u = key G, and d_value = w = strength * d_u
//   the gradient of P is G - key^T w under the delta rule, and otherwise G
//   d_query = d_out S^T
//   d_key = u G^T - w P^T, where only the delta rule has the second term
//   d_log_decay = the next token's + query * d_query - key * (u G^T + w P^T), channel by channel

#include "backend/training_backend.h"
#include "base/error.h"
#include "base/ranges.h"
#include "ops/ops.h"

namespace burnish::ops {
namespace {

// Runs the kernel on each span's rows of `whole`, whose state is not used.
void run_spans(Backend& backend, const RecurrenceShape& shape, const RecurrenceSequence& whole,
               std::span<const RecurrenceSpan> spans) {
  std::vector<RecurrenceSequence> sequences;
  int64_t end = 0;
  for (const RecurrenceSpan& span : spans) {
    end += span.tokens;
    const auto own = [&](const Tensor& x) {
      return x.defined() ? x.slice_rows(end - span.tokens, end) : x;
    };
    sequences.push_back({own(whole.queries), own(whole.keys), own(whole.values), own(whole.decays),
                         own(whole.strengths), span.state, own(whole.out), own(whole.residuals)});
  }
  BURNISH_ASSERT(end == whole.out.rows());
  backend.recurrence(shape, sequences);
}

class Backward {
 public:
  Backward(Backend& backend, const RecurrenceShape& shape, const RecurrenceSequence& forward,
           const std::vector<int64_t>& lengths)
      : backend_(backend.with_compute_type(ComputeType::kFloat32)),
        shape_(shape),
        forward_(forward),
        lengths_(lengths) {
    int32_t begin = 0;
    for (const int64_t length : lengths) {
      const auto last = static_cast<int32_t>(begin + length - 1);
      for (int32_t token = last; token >= begin; --token) {
        reversed_.push_back(token);
        next_reversed_.push_back(std::min(token + 1, last));
      }
      begin = last + 1;
    }
    for (int64_t head = 0; head < begin * shape.value_heads; ++head)
      key_heads_.push_back(static_cast<int32_t>(shape.key_head(head)));
  }

  void run(Tape& tape, const RecurrenceInputs& inputs, const Tensor& d_out) const {
    RecurrenceShape plain = shape_;
    plain.delta_rule = false;
    const Tensor& decays = forward_.decays;
    Tensor d_u = scan(plain, {forward_.keys, forward_.queries, d_out, decays}, kBackward);
    if (shape_.delta_rule)
      d_u =
          scan(shape_, {forward_.keys, forward_.keys, d_u, decays, forward_.strengths}, kBackward);
    const Tensor w = times_heads(forward_.strengths, d_u);
    const Tensor u = times_heads(forward_.strengths, forward_.residuals);
    tape.add(inputs.values, w);
    tape.add(inputs.strengths, sum_heads(multiply(backend_, d_u, forward_.residuals)));

    const Tensor queries = for_each_value_head(forward_.queries);
    const Tensor keys = for_each_value_head(forward_.keys);
    const Tensor d_queries = transposed_scan(d_out, keys, u, kForward);
    Tensor from_update = transposed_scan(u, queries, d_out, kBackward);  // u G^T.
    Tensor d_keys = from_update;
    Tensor from_both = from_update;
    if (shape_.delta_rule) {
      // Both scans include the token's own outer product, which neither G nor P has.
      const Tensor own = times_heads(sum_heads(multiply(backend_, u, w)), keys);
      const auto without_own = [&](const Tensor& x) { return subtract(backend_, x, own); };
      from_update =
          subtract(backend_, from_update, without_own(transposed_scan(u, keys, w, kBackward)));
      const Tensor from_residual = without_own(transposed_scan(w, keys, u, kForward));  // w P^T.
      d_keys = subtract(backend_, from_update, from_residual);
      from_both = add(backend_, from_update, from_residual);
    }
    tape.add(inputs.queries, for_each_key_head(d_queries));
    tape.add(inputs.keys, for_each_key_head(d_keys));
    const Tensor terms = subtract(backend_, multiply(backend_, queries, d_queries),
                                  multiply(backend_, keys, from_both));
    tape.add(inputs.log_decays,
             sum_later(shape_.decays == RecurrenceShape::kPerHead ? sum_heads(terms) : terms));
  }

 private:
  enum Direction { kForward, kBackward };

  // Runs a recurrence from the initial state. Returns the residuals under the delta rule, and
  // otherwise the outputs. Undefined strengths are ones.
  [[nodiscard]] Tensor scan(const RecurrenceShape& shape, RecurrenceSequence operands,
                            Direction direction) const {
    const int64_t tokens = operands.values.rows();
    if (!operands.strengths.defined())
      operands.strengths = ones(backend_, {tokens, shape.value_heads});
    if (direction == kBackward) {
      for (Tensor* x : {&operands.queries, &operands.keys, &operands.values, &operands.strengths})
        *x = gather_rows(backend_, *x, reversed_);
      operands.decays = gather_rows(backend_, operands.decays, next_reversed_);
    }
    operands.out = backend_.empty(DType::kF32, {tokens, operands.values.columns()});
    if (shape.delta_rule) operands.residuals = backend_.empty(DType::kF32, operands.out.shape());
    std::vector<RecurrenceSpan> spans;
    for (const int64_t length : lengths_) spans.push_back({length, initial_state(backend_, shape)});
    run_spans(backend_, shape, operands, spans);
    const Tensor& result = shape.delta_rule ? operands.residuals : operands.out;
    return direction == kBackward ? gather_rows(backend_, result, reversed_) : result;
  }

  // Returns x M^T for each token, where M is the decayed sum of key^T value.
  [[nodiscard]] Tensor transposed_scan(const Tensor& x, const Tensor& keys, const Tensor& values,
                                       Direction direction) const {
    const RecurrenceShape shape{shape_.value_heads,
                                shape_.value_heads,
                                shape_.value_dim,
                                shape_.key_dim,
                                false,
                                shape_.decays == RecurrenceShape::kPerHead
                                    ? RecurrenceShape::kPerHead
                                    : RecurrenceShape::kPerValueChannel};
    return scan(shape, {x, values, keys, forward_.decays}, direction);
  }

  // Returns each row plus the later rows of its sequence.
  [[nodiscard]] Tensor sum_later(const Tensor& x) const {
    const Tensor one = ones(backend_, {x.rows(), 1});
    return scan({1, 1, 1, x.columns(), false}, {one, one, x, one}, kBackward);
  }

  [[nodiscard]] Tensor times_heads(const Tensor& factors, const Tensor& x) const {
    return gate_runs(backend_, Activation::kIdentity, factors, x);
  }

  [[nodiscard]] Tensor sum_heads(const Tensor& x) const {
    const int64_t size = x.columns() / shape_.value_heads;
    return linear(backend_, x.reshape({x.rows() * shape_.value_heads, size}),
                  ones(backend_, {1, size}), {})
        .reshape({x.rows(), shape_.value_heads});
  }

  // Repeats each key head for the value heads that share it.
  [[nodiscard]] Tensor for_each_value_head(const Tensor& x) const {
    const Tensor heads =
        contiguous(backend_, x).reshape({x.rows() * shape_.key_heads, shape_.key_dim});
    return gather_rows(backend_, heads, key_heads_)
        .reshape({x.rows(), shape_.value_heads * shape_.key_dim});
  }

  // Sums over the value heads that share each key head.
  [[nodiscard]] Tensor for_each_key_head(const Tensor& x) const {
    const Tensor sums = zeros(backend_, DType::kF32, {x.rows() * shape_.key_heads, shape_.key_dim});
    backend_.training().scatter_add_rows(x.reshape({std::ssize(key_heads_), shape_.key_dim}),
                                         key_heads_, sums);
    return sums.reshape({x.rows(), shape_.key_heads * shape_.key_dim});
  }

  Backend& backend_;
  const RecurrenceShape& shape_;
  const RecurrenceSequence& forward_;
  const std::vector<int64_t>& lengths_;
  std::vector<int32_t> reversed_;       // The batch's rows, with each sequence reversed.
  std::vector<int32_t> next_reversed_;  // The row after each of those, within its sequence.
  std::vector<int32_t> key_heads_;      // The key head of each value head of each token.
};

}  // namespace

Tensor initial_state(Backend& backend, const RecurrenceShape& shape) {
  return zeros(backend, DType::kF32, {shape.value_heads * shape.key_dim, shape.value_dim});
}

Tensor recurrence(ComputeContext compute, const RecurrenceShape& shape,
                  const RecurrenceInputs& inputs, std::span<const RecurrenceSpan> spans) {
  const auto& [queries, keys, values, log_decays, strengths] = inputs;
  const int64_t tokens = values.rows();
  BURNISH_ASSERT(is_matrix(queries, tokens, shape.key_heads * shape.key_dim) &&
                 is_matrix(keys, tokens, queries.columns()) &&
                 is_matrix(values, tokens, shape.value_heads * shape.value_dim) &&
                 is_matrix(log_decays, tokens, shape.value_heads * shape.decays_per_head()) &&
                 is_matrix(strengths, tokens, shape.value_heads));
  Backend& backend = compute.backend;
  const bool followed = compute.follows({&queries, &keys, &values, &log_decays, &strengths});
  RecurrenceSequence forward{queries, keys, values,
                             activate(backend, Activation::kExp, log_decays, {}), strengths};
  forward.out = backend.empty(DType::kF32, {tokens, values.columns()});
  if (followed) forward.residuals = backend.empty(DType::kF32, forward.out.shape());
  run_spans(backend, shape, forward, spans);
  if (!followed) return forward.out;
  BURNISH_ASSERT(shape.decays != RecurrenceShape::kPerValueChannel);
  const std::vector<int64_t> lengths = map_to_vector(spans, &RecurrenceSpan::tokens);
  return compute.tape->record(forward.out, [=](Tape& tape, const Tensor& gradient) {
    Backward(tape.backend(), shape, forward, lengths).run(tape, inputs, gradient);
  });
}

}  // namespace burnish::ops
