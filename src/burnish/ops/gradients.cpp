#include "ops/gradients.h"

#include "backend/training_backend.h"
#include "base/threads.h"
#include "ops/ops.h"

namespace burnish::gradients {
namespace {

constexpr GemmOptions::Leeway kLeeway = GemmOptions::kOnTensorCores;
constexpr GemmOptions kByRows{.transpose_b = true, .leeway = kLeeway};
constexpr GemmOptions kAdd{.accumulate = true, .leeway = kLeeway};
constexpr GemmOptions kAddAcross{.transpose_a = true, .accumulate = true, .leeway = kLeeway};

Tensor like(Tape& tape, const Tensor& x) {
  return x.defined() ? tape.backend().empty(DType::kF32, x.shape()) : Tensor();
}

// Adds all the runs of `terms` to the gradient by a vector of their length.
void add_runs(Tape& tape, const Tensor& vector, const Tensor& terms) {
  if (!tape.follows(vector)) return;
  const int64_t runs = element_count(terms.shape()) / vector.columns();
  tape.backend().gemm(ops::ones(tape.backend(), {1, runs}), terms.reshape({runs, vector.columns()}),
                      {.accumulate = true}, tape.sum(vector));
}

// One key head of one sequence, and the gradients by its operands and its result. The scores are
// computed again for a band of queries at a time, so memory stays linear in the length.
void attend_backward(Backend& backend, const AttentionShape& shape, const AttentionSequence& given,
                     const AttentionSequence& by, const Tensor& by_sinks, int64_t kv_head) {
  const int64_t count = given.queries.rows();
  const int64_t height = backend.sizes().attention_rows;
  const int64_t sharing = shape.heads / shape.kv_heads;
  for (int64_t first = 0; first < count; first += height) {
    const int64_t last = std::min(first + height, count);
    const int64_t first_end = given.keys.rows() - count + first + 1;
    const int64_t begin = shape.window > 0 ? std::max<int64_t>(first_end - shape.window, 0) : 0;
    const int64_t end = given.open ? given.keys.rows() : first_end + last - first - 1;
    const Sight sight{static_cast<int>(first_end - begin),
                      static_cast<int>(std::min(shape.window, end)),
                      static_cast<int>(given.open ? end - begin : 0)};
    const auto head_of = [&](const Tensor& x, int64_t head) {
      return x.slice_columns(head * shape.head_dim, (head + 1) * shape.head_dim);
    };
    const auto seen = [&](const Tensor& x) { return head_of(x.slice_rows(begin, end), kv_head); };
    const Tensor scores = backend.empty(DType::kF32, {last - first, end - begin});
    const Tensor by_weights = backend.empty(DType::kF32, scores.shape());
    for (int64_t head = kv_head * sharing; head < (kv_head + 1) * sharing; ++head) {
      const auto own = [&](const Tensor& x) { return head_of(x.slice_rows(first, last), head); };
      backend.gemm(own(given.queries), seen(given.keys), kByRows, scores);
      backend.gemm(own(by.out), seen(given.values), kByRows, by_weights);
      const Activation cap{Activation::kSoftCap, shape.cap / shape.scale};
      const Tensor weights = shape.cap > 0 ? ops::activate(backend, cap, scores, {}) : scores;
      backend.training().softmax_gradient(sight, shape.scale, shape.bias(head), weights,
                                          by_weights);
      const Tensor by_scores =
          shape.cap > 0 ? backend.empty(DType::kF32, scores.shape()) : by_weights;
      if (shape.cap > 0)
        backend.training().activate_gradient(cap, scores, {}, by_weights, by_scores, {});
      if (by_sinks.defined()) {
        // Raising all the scores alike is the same as lowering the sink.
        const Tensor sums =
            ops::linear(backend, by_scores, ops::ones(backend, {1, end - begin}), {});
        backend.gemm(ops::ones(backend, {1, last - first}), sums,
                     {.accumulate = true, .alpha = -1 / shape.scale},
                     by_sinks.slice_columns(head, head + 1));
      }
      backend.gemm(by_scores, seen(given.keys), kAdd, own(by.queries));
      backend.gemm(by_scores, own(given.queries), kAddAcross, seen(by.keys));
      backend.gemm(weights, own(by.out), kAddAcross, seen(by.values));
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
      const Tensor by_x = like(tape, x);
      backend.gemm(gradient, matrix, {.leeway = GemmOptions::kAnywhere}, by_x);
      tape.add(x, by_x);
    }
    if (tape.follows(matrix)) backend.gemm(gradient, x, kAddAcross, tape.sum(matrix));
    add_runs(tape, bias, gradient);
  };
}

Tape::Rule normalize(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                     const Tensor& bias) {
  return [=](Tape& tape, const Tensor& gradient) {
    const Tensor by_x = like(tape, x);
    const Tensor gain_terms = like(tape, x);
    tape.backend().training().normalize_gradient(kind, epsilon, x, gain, gradient, by_x,
                                                 gain_terms);
    tape.add(x, by_x);
    add_runs(tape, gain, gain_terms);
    add_runs(tape, bias, gradient);
  };
}

Tape::Rule activate(Activation activation, const Tensor& x, const Tensor& multiplier) {
  return [=](Tape& tape, const Tensor& gradient) {
    const Tensor by_x = like(tape, x);
    const Tensor by_multiplier = like(tape, multiplier);
    tape.backend().training().activate_gradient(activation, x, multiplier, gradient, by_x,
                                                by_multiplier);
    tape.add(x, by_x);
    tape.add(multiplier, by_multiplier);
  };
}

// The same turn backwards.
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
    std::vector<AttentionSequence> by;
    int64_t row = 0;
    for (const auto& [queries, keys, values, out, open] : sequences) {
      by.push_back(
          {sum(queries), sum(keys), sum(values), gradient.slice_rows(row, row + out.rows())});
      row += out.rows();
    }
    const Tensor by_sinks = tape.follows(sinks) ? ops::zeros(tape.backend(), DType::kF32,
                                                             {std::ssize(sequences), shape.heads})
                                                : Tensor();
    // The sequences around an open one share its keys, so one task has to take them all.
    const int64_t count = std::ssize(sequences);
    const bool shared =
        std::any_of(sequences.begin(), sequences.end(), std::mem_fn(&AttentionSequence::open));
    const int64_t run = shared ? count : 1;
    parallel_for(count / run * shape.kv_heads, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        for (int64_t i = task / shape.kv_heads, last = i + run; i < last; ++i) {
          attend_backward(tape.backend(), shape, sequences[i], by[i],
                          by_sinks.defined() ? by_sinks.slice_rows(i, i + 1) : Tensor(),
                          task % shape.kv_heads);
        }
      }
    });
    add_runs(tape, sinks, by_sinks);
  };
}

}  // namespace burnish::gradients
