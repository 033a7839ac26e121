// Attention and its backward pass.

#include "backend/training_backend.h"
#include "base/error.h"
#include "base/threads.h"
#include "ops/ops.h"

namespace burnish::ops {
namespace {

constexpr ComputeType kProductType = ComputeType::kBFloat16;
constexpr GemmOptions kTransposeB{.transpose_b = true, .compute_type = kProductType};
constexpr GemmOptions kAdd{.accumulate = true, .compute_type = kProductType};
constexpr GemmOptions kAddTransposeA{
    .transpose_a = true, .accumulate = true, .compute_type = kProductType};

// Added to the score of a key that a query has not chosen.
constexpr float kExcluded = -1e30F;

// Some consecutive queries of a sequence, and the keys that any of them attends to. Working a tile
// at a time keeps memory linear in the sequence length.
class Tile {
 public:
  Tile(Backend& backend, const AttentionShape& shape, const AttentionSpan& span, int64_t first)
      : backend_(backend),
        shape_(shape),
        first_(first),
        last_(std::min(first + backend.sizes().attention_rows, span.queries)) {
    const int64_t first_end = span.keys.rows() - span.queries + first + 1;
    begin_ = shape.window > 0 ? std::max<int64_t>(first_end - shape.window, 0) : 0;
    end_ = span.bidirectional ? span.keys.rows() : first_end + last_ - first - 1;
    mask_ = {static_cast<int>(first_end - begin_), static_cast<int>(std::min(shape.window, end_)),
             static_cast<int>(span.bidirectional ? end_ - begin_ : 0)};
    for (int64_t set = 0; span.chosen.indices.defined() && set < span.chosen.sets; ++set)
      biases_.push_back(exclusions(span.chosen, set));
  }

  void forward(const AttentionSequence& sequence, int64_t head) const {
    const Tensor weights = capped(scores(sequence, head));
    softmax(head, weights, zeros(backend_, DType::kF32, weights.shape()));
    backend_.gemm(weights, visible(sequence.values, head), {.compute_type = kProductType},
                  own(sequence.out, head));
  }

  // `grads` holds the gradients of the operands and of the result. The scores are recomputed.
  void backward(const AttentionSequence& sequence, const AttentionSequence& grads,
                const Tensor& grad_sinks, int64_t head) const {
    const Tensor products = scores(sequence, head);
    const Tensor grad_weights = backend_.empty(DType::kF32, products.shape());
    backend_.gemm(own(grads.out, head), visible(sequence.values, head), kTransposeB, grad_weights);
    const Tensor weights = capped(products);
    softmax(head, weights, grad_weights);
    Tensor grad_scores = grad_weights;
    if (shape_.cap > 0) {
      grad_scores = backend_.empty(DType::kF32, products.shape());
      backend_.training().activate_gradient(cap(), products, {}, grad_weights, grad_scores, {});
    }
    if (grad_sinks.defined()) {
      // Raising all the scores equally has the same effect as lowering the sink.
      const Tensor sums = linear(backend_, grad_scores, ones(backend_, {1, end_ - begin_}), {});
      backend_.gemm(ones(backend_, {1, last_ - first_}), sums,
                    {.accumulate = true, .alpha = -1 / shape_.scale},
                    grad_sinks.slice_columns(head, head + 1));
    }
    backend_.gemm(grad_scores, visible(sequence.keys, head), kAdd, own(grads.queries, head));
    backend_.gemm(grad_scores, own(sequence.queries, head), kAddTransposeA,
                  visible(grads.keys, head));
    backend_.gemm(weights, own(grads.out, head), kAddTransposeA, visible(grads.values, head));
  }

 private:
  [[nodiscard]] Tensor exclusions(const ChosenKeys& chosen, int64_t set) const {
    BURNISH_ASSERT(shape_.window == 0 && shape_.cap == 0);
    const int64_t count = chosen.indices.columns() / chosen.sets;
    const Tensor biases = backend_.staging(DType::kF32, {last_ - first_, end_});
    for (int64_t i = 0; i < biases.rows(); ++i) {
      auto* row = biases.row<float>(i);
      std::fill_n(row, end_, kExcluded);
      for (const float index :
           std::span(chosen.indices.row<float>(first_ + i) + set * count, count)) {
        const int64_t key = static_cast<int64_t>(index) * chosen.block;
        std::fill(row + key, row + std::min(key + chosen.block, end_), 0.0F);
      }
    }
    return backend_.upload(biases);
  }

  [[nodiscard]] Tensor head_of(const Tensor& x, int64_t head) const {
    return x.slice_columns(head * shape_.head_dim, (head + 1) * shape_.head_dim);
  }
  [[nodiscard]] Tensor own(const Tensor& x, int64_t head) const {
    return head_of(x.slice_rows(first_, last_), head);
  }
  [[nodiscard]] Tensor visible(const Tensor& x, int64_t head) const {
    return head_of(x.slice_rows(begin_, end_), head / (shape_.heads / shape_.kv_heads));
  }

  [[nodiscard]] Tensor scores(const AttentionSequence& sequence, int64_t head) const {
    const Tensor products = backend_.empty(DType::kF32, {last_ - first_, end_ - begin_});
    backend_.gemm(own(sequence.queries, head), visible(sequence.keys, head), kTransposeB, products);
    if (!biases_.empty())
      backend_.add(products, biases_[head * std::ssize(biases_) / shape_.heads], products);
    return products;
  }
  [[nodiscard]] Activation cap() const { return {Activation::kSoftCap, shape_.cap / shape_.scale}; }
  [[nodiscard]] Tensor capped(const Tensor& products) const {
    return shape_.cap > 0 ? activate(backend_, cap(), products, {}) : products;
  }
  void softmax(int64_t head, const Tensor& weights, const Tensor& gradient) const {
    backend_.training().softmax_gradient(mask_, shape_.scale, shape_.bias(head), weights, gradient);
  }

  Backend& backend_;
  const AttentionShape& shape_;
  int64_t first_;  // The tile has the queries [first_, last_) and the keys [begin_, end_).
  int64_t last_;
  int64_t begin_;
  int64_t end_;
  AttentionMask mask_;
  std::vector<Tensor> biases_;  // One for each set of chosen keys.
};

// Attention as separate matrix products, for what Backend::attention does not take.
void attend_by_products(Backend& backend, const AttentionShape& shape, const AttentionSpan& span,
                        const AttentionSequence& sequence) {
  for (int64_t first = 0; first < span.queries; first += backend.sizes().attention_rows) {
    const Tile tile(backend, shape, span, first);
    parallel_for(shape.heads, 1, [&](int64_t begin, int64_t end) {
      for (int64_t head = begin; head < end; ++head) tile.forward(sequence, head);
    });
  }
}

void attention_backward(Tape& tape, const AttentionShape& shape,
                        std::span<const AttentionSpan> spans,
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
  // Some spans share keys with the spans around them, so one task must then process them all.
  const int64_t count = std::ssize(sequences);
  const bool shared = std::ranges::any_of(spans, [](const AttentionSpan& span) {
    return span.bidirectional || span.chosen.indices.defined();
  });
  const int64_t run = shared ? count : 1;
  const int64_t sharing = shape.heads / shape.kv_heads;
  Backend& backend = tape.backend();
  const auto run_kv_head = [&](int64_t i, int64_t kv_head) {
    const Tensor own_sinks = grad_sinks.defined() ? grad_sinks.slice_rows(i, i + 1) : Tensor();
    for (int64_t first = 0; first < spans[i].queries; first += backend.sizes().attention_rows) {
      const Tile tile(backend, shape, spans[i], first);
      for (int64_t head = kv_head * sharing; head < (kv_head + 1) * sharing; ++head)
        tile.backward(sequences[i], grads[i], own_sinks, head);
    }
  };
  parallel_for(count / run * shape.kv_heads, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      for (int64_t i = task / shape.kv_heads, last = i + run; i < last; ++i)
        run_kv_head(i, task % shape.kv_heads);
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
  std::vector<AttentionSequence> fused;
  const bool too_wide = shape.head_dim > compute.backend.sizes().attention_head_dim;
  int64_t row = 0;
  for (const AttentionSpan& span : spans) {
    const auto& [count, keys, values, bidirectional, chosen] = span;
    BURNISH_ASSERT(is_matrix(keys, values.rows(), shape.kv_heads * shape.head_dim));
    BURNISH_ASSERT(is_matrix(values, keys.rows(), keys.columns()) &&
                   (bidirectional || count <= keys.rows()));
    sequences.push_back({queries.slice_rows(row, row + count), keys, values,
                         out.slice_rows(row, row + count), bidirectional});
    row += count;
    if (too_wide || chosen.indices.defined()) {
      attend_by_products(compute.backend, shape, span, sequences.back());
    } else {
      fused.push_back(sequences.back());
    }
  }
  BURNISH_ASSERT(row == queries.rows());
  if (!fused.empty()) compute.backend.attention(shape, fused);
  if (!compute.follows({&queries, &spans[0].keys, &spans[0].values, &sinks})) return out;
  return compute.tape->record(out, [=, spans = std::vector(spans.begin(), spans.end())](
                                       Tape& tape, const Tensor& gradient) {
    attention_backward(tape, shape, spans, sequences, sinks, gradient);
  });
}

}  // namespace burnish::ops
