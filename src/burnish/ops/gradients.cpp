#include "ops/gradients.h"

#include "backend/training_backend.h"
#include "base/threads.h"
#include "ops/ops.h"

namespace burnish::gradients {
namespace {

constexpr ComputeType kGradientType = ComputeType::kBFloat16;
constexpr GemmOptions kTransposeB{.transpose_b = true, .compute_type = kGradientType};
constexpr GemmOptions kAdd{.accumulate = true, .compute_type = kGradientType};
constexpr GemmOptions kAddTransposeA{
    .transpose_a = true, .accumulate = true, .compute_type = kGradientType};

Tensor like(Tape& tape, const Tensor& x) {
  return x.defined() ? tape.backend().empty(DType::kF32, x.shape()) : Tensor();
}

// Adds `terms` to the gradient of a vector that was broadcast over them, such as a bias.
void add_broadcast_gradient(Tape& tape, const Tensor& vector, const Tensor& terms) {
  if (!tape.follows(vector)) return;
  const int64_t runs = element_count(terms.shape()) / vector.columns();
  tape.backend().gemm(ops::ones(tape.backend(), {1, runs}), terms.reshape({runs, vector.columns()}),
                      {.accumulate = true}, tape.sum(vector));
}

// The backward pass for one KV head of one sequence. `grads` holds the gradients of the operands
// and of the result. The scores are recomputed for a tile of queries at a time, so memory stays
// linear in the sequence length.
void attend_backward(Backend& backend, const AttentionShape& shape,
                     const AttentionSequence& forward, const AttentionSequence& grads,
                     const Tensor& grad_sinks, int64_t kv_head) {
  const int64_t count = forward.queries.rows();
  const int64_t height = backend.sizes().attention_rows;
  const int64_t sharing = shape.heads / shape.kv_heads;
  for (int64_t first = 0; first < count; first += height) {
    const int64_t last = std::min(first + height, count);
    const int64_t first_end = forward.keys.rows() - count + first + 1;
    const int64_t begin = shape.window > 0 ? std::max<int64_t>(first_end - shape.window, 0) : 0;
    const int64_t end = forward.bidirectional ? forward.keys.rows() : first_end + last - first - 1;
    const AttentionMask attention_mask{static_cast<int>(first_end - begin),
                                       static_cast<int>(std::min(shape.window, end)),
                                       static_cast<int>(forward.bidirectional ? end - begin : 0)};
    const auto head_of = [&](const Tensor& x, int64_t head) {
      return x.slice_columns(head * shape.head_dim, (head + 1) * shape.head_dim);
    };
    const auto visible = [&](const Tensor& x) {
      return head_of(x.slice_rows(begin, end), kv_head);
    };
    const Tensor scores = backend.empty(DType::kF32, {last - first, end - begin});
    const Tensor grad_weights = backend.empty(DType::kF32, scores.shape());
    for (int64_t head = kv_head * sharing; head < (kv_head + 1) * sharing; ++head) {
      const auto own = [&](const Tensor& x) { return head_of(x.slice_rows(first, last), head); };
      backend.gemm(own(forward.queries), visible(forward.keys), kTransposeB, scores);
      backend.gemm(own(grads.out), visible(forward.values), kTransposeB, grad_weights);
      const Activation cap{Activation::kSoftCap, shape.cap / shape.scale};
      const Tensor weights = shape.cap > 0 ? ops::activate(backend, cap, scores, {}) : scores;
      backend.training().softmax_gradient(attention_mask, shape.scale, shape.bias(head), weights,
                                          grad_weights);
      const Tensor grad_scores =
          shape.cap > 0 ? backend.empty(DType::kF32, scores.shape()) : grad_weights;
      if (shape.cap > 0)
        backend.training().activate_gradient(cap, scores, {}, grad_weights, grad_scores, {});
      if (grad_sinks.defined()) {
        // Raising all the scores equally has the same effect as lowering the sink.
        const Tensor sums =
            ops::linear(backend, grad_scores, ops::ones(backend, {1, end - begin}), {});
        backend.gemm(ops::ones(backend, {1, last - first}), sums,
                     {.accumulate = true, .alpha = -1 / shape.scale},
                     grad_sinks.slice_columns(head, head + 1));
      }
      backend.gemm(grad_scores, visible(forward.keys), kAdd, own(grads.queries));
      backend.gemm(grad_scores, own(forward.queries), kAddTransposeA, visible(grads.keys));
      backend.gemm(weights, own(grads.out), kAddTransposeA, visible(grads.values));
    }
  }
}

}  // namespace

Tape::Rule gather_rows(const Tensor& x, std::span<const int32_t> rows) {
  return [x, rows = std::vector(rows.begin(), rows.end())](Tape& tape, const Tensor& gradient) {
    tape.backend().training().scatter_add_rows(gradient, rows, tape.sum(x));
  };
}

Tape::Rule join_columns(const std::vector<Tensor>& parts) {
  return [=](Tape& tape, const Tensor& gradient) {
    int64_t end = 0;
    for (const Tensor& part : parts) {
      end += part.columns();
      if (!tape.follows(part)) continue;
      const Tensor own = gradient.slice_columns(end - part.columns(), end);
      tape.add(part, ops::contiguous(tape.backend(), own));
    }
  };
}

Tape::Rule scale(const Tensor& x, float factor) {
  return [=](Tape& tape, const Tensor& gradient) {
    tape.add(x, ops::scale(tape.backend(), gradient, factor));
  };
}

Tape::Rule add(const Tensor& a, const Tensor& b) {
  return [=](Tape& tape, const Tensor& gradient) {
    tape.add(a, gradient);
    tape.add(b, gradient);
  };
}

Tape::Rule linear(const Tensor& x, const Weight& weight, const Tensor& bias) {
  return [=](Tape& tape, const Tensor& gradient) {
    Backend& backend = tape.backend();
    const Tensor matrix = ops::to_float(backend, weight);
    if (tape.follows(x)) {
      const Tensor grad_x = like(tape, x);
      backend.gemm(gradient, matrix, {.compute_type = ComputeType::kAny16Bit}, grad_x);
      tape.add(x, grad_x);
    }
    if (tape.follows(matrix)) backend.gemm(gradient, x, kAddTransposeA, tape.sum(matrix));
    add_broadcast_gradient(tape, bias, gradient);
  };
}

Tape::Rule normalize(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                     const Tensor& bias) {
  return [=](Tape& tape, const Tensor& gradient) {
    const Tensor grad_x = like(tape, x);
    const Tensor gain_terms = like(tape, x);
    tape.backend().training().normalize_gradient(kind, epsilon, x, gain, gradient, grad_x,
                                                 gain_terms);
    tape.add(x, grad_x);
    add_broadcast_gradient(tape, gain, gain_terms);
    add_broadcast_gradient(tape, bias, gradient);
  };
}

Tape::Rule activate(Activation activation, const Tensor& x, const Tensor& multiplier) {
  return [=](Tape& tape, const Tensor& gradient) {
    const Tensor grad_x = like(tape, x);
    const Tensor grad_multiplier = like(tape, multiplier);
    tape.backend().training().activate_gradient(activation, x, multiplier, gradient, grad_x,
                                                grad_multiplier);
    tape.add(x, grad_x);
    tape.add(multiplier, grad_multiplier);
  };
}

// The gradient of a rotation is the inverse rotation.
Tape::Rule rotate(const RotaryShape& shape, const Tensor& x, const Tensor& rotation) {
  return [=](Tape& tape, const Tensor& gradient) {
    std::vector<float> signs(rotation.columns() / 2, 1);
    signs.resize(rotation.columns(), -1);
    Backend& backend = tape.backend();
    tape.add(x, ops::rotate(backend, shape, gradient, ops::scale(backend, rotation, {}, signs)));
  };
}

Tape::Rule attention(const AttentionShape& shape, std::vector<AttentionSequence> sequences,
                     const Tensor& sinks) {
  return [shape, sinks, sequences = std::move(sequences)](Tape& tape, const Tensor& gradient) {
    const auto sum = [&](const Tensor& x) {
      return tape.follows(x) ? tape.sum(x) : ops::zeros(tape.backend(), DType::kF32, x.shape());
    };
    std::vector<AttentionSequence> grads;
    int64_t row = 0;
    for (const auto& [queries, keys, values, out, bidirectional] : sequences) {
      grads.push_back(
          {sum(queries), sum(keys), sum(values), gradient.slice_rows(row, row + out.rows())});
      row += out.rows();
    }
    const Tensor grad_sinks = tape.follows(sinks) ? ops::zeros(tape.backend(), DType::kF32,
                                                               {std::ssize(sequences), shape.heads})
                                                  : Tensor();
    // A bidirectional span shares keys with the spans around it, so one task must process them all.
    const int64_t count = std::ssize(sequences);
    const bool shared = std::any_of(sequences.begin(), sequences.end(),
                                    std::mem_fn(&AttentionSequence::bidirectional));
    const int64_t run = shared ? count : 1;
    parallel_for(count / run * shape.kv_heads, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        for (int64_t i = task / shape.kv_heads, last = i + run; i < last; ++i) {
          attend_backward(tape.backend(), shape, sequences[i], grads[i],
                          grad_sinks.defined() ? grad_sinks.slice_rows(i, i + 1) : Tensor(),
                          task % shape.kv_heads);
        }
      }
    });
    add_broadcast_gradient(tape, sinks, grad_sinks);
  };
}

}  // namespace burnish::gradients
