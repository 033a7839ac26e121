// Attention and its backward pass.

#include "backend/training_backend.h"
#include "base/error.h"
#include "base/threads.h"
#include "ops/ops.h"

namespace burnish::ops {
namespace {

constexpr ComputeType kGradientType = ComputeType::kBFloat16;
constexpr GemmOptions kTransposeB{.transpose_b = true, .compute_type = kGradientType};
constexpr GemmOptions kAdd{.accumulate = true, .compute_type = kGradientType};
constexpr GemmOptions kAddTransposeA{
    .transpose_a = true, .accumulate = true, .compute_type = kGradientType};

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
      const Tensor weights = shape.cap > 0 ? activate(backend, cap, scores, {}) : scores;
      backend.training().softmax_gradient(attention_mask, shape.scale, shape.bias(head), weights,
                                          grad_weights);
      const Tensor grad_scores =
          shape.cap > 0 ? backend.empty(DType::kF32, scores.shape()) : grad_weights;
      if (shape.cap > 0)
        backend.training().activate_gradient(cap, scores, {}, grad_weights, grad_scores, {});
      if (grad_sinks.defined()) {
        // Raising all the scores equally has the same effect as lowering the sink.
        const Tensor sums = linear(backend, grad_scores, ones(backend, {1, end - begin}), {});
        backend.gemm(ones(backend, {1, last - first}), sums,
                     {.accumulate = true, .alpha = -1 / shape.scale},
                     grad_sinks.slice_columns(head, head + 1));
      }
      backend.gemm(grad_scores, visible(forward.keys), kAdd, own(grads.queries));
      backend.gemm(grad_scores, own(forward.queries), kAddTransposeA, visible(grads.keys));
      backend.gemm(weights, own(grads.out), kAddTransposeA, visible(grads.values));
    }
  }
}

void attention_backward(Tape& tape, const AttentionShape& shape,
                        std::span<const AttentionSequence> sequences, const Tensor& sinks,
                        const Tensor& gradient) {
  const auto sum = [&](const Tensor& x) {
    return tape.follows(x) ? tape.sum(x) : zeros(tape.backend(), DType::kF32, x.shape());
  };
  std::vector<AttentionSequence> grads;
  int64_t row = 0;
  for (const auto& [queries, keys, values, out, bidirectional] : sequences) {
    grads.push_back(
        {sum(queries), sum(keys), sum(values), gradient.slice_rows(row, row + out.rows())});
    row += out.rows();
  }
  const Tensor grad_sinks =
      tape.follows(sinks) ? zeros(tape.backend(), DType::kF32, {std::ssize(sequences), shape.heads})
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
  tape.add_broadcast(sinks, grad_sinks);
}

}  // namespace

Tensor attention(ComputeContext compute, AttentionShape shape, const Tensor& queries,
                 std::span<const AttentionSpan> spans, const Tensor& sinks) {
  if (sinks.defined()) {
    BURNISH_ASSERT(is_matrix(sinks, 1, shape.heads) && shape.cap == 0);
    const Tensor scores = sinks.host();
    shape.biases.resize(shape.heads);
    for (int64_t i = 0; i < shape.heads; ++i) shape.biases[i].sink = scores.row<float>(0)[i];
  }
  BURNISH_ASSERT(is_matrix(queries, queries.rows(), shape.heads * shape.head_dim));
  Tensor out = compute.backend.empty(DType::kF32, queries.shape());
  std::vector<AttentionSequence> sequences;
  int64_t row = 0;
  for (const auto& [count, keys, values, bidirectional] : spans) {
    BURNISH_ASSERT(is_matrix(keys, values.rows(), shape.kv_heads * shape.head_dim));
    BURNISH_ASSERT(is_matrix(values, keys.rows(), keys.columns()) &&
                   (bidirectional || count <= keys.rows()));
    sequences.push_back({queries.slice_rows(row, row + count), keys, values,
                         out.slice_rows(row, row + count), bidirectional});
    row += count;
  }
  BURNISH_ASSERT(row == queries.rows());
  compute.backend.attention(shape, sequences);
  if (!compute.follows({&queries, &spans[0].keys, &spans[0].values, &sinks})) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    attention_backward(tape, shape, sequences, sinks, gradient);
  });
}

}  // namespace burnish::ops
