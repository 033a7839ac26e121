// Linear recurrences in chunked form. Within a chunk of tokens, the state is the state at the
// chunk's start plus one outer product for each token so far, all of them decayed. So the state is
// read and updated once for each chunk, by matrix products. Only the tokens of one chunk interact
// one at a time. Decays are multiplied up and never divided by, so no decay is too strong.

#include "backend/cpu/rows.h"
#include "backend/cpu/threaded.h"

namespace burnish::cpu {
namespace {

constexpr int64_t kChunk = 24;

// Runs one value head of one sequence.
class HeadRecurrence {
 public:
  HeadRecurrence(Machine& machine, const RecurrenceShape& shape, const RecurrenceSequence& sequence,
                 int64_t head)
      : machine_(machine),
        shape_(shape),
        sequence_(sequence),
        head_(head),
        decays_keys_(shape.decays == RecurrenceShape::kPerKeyChannel),
        state_(sequence.state.slice_rows(head * shape.key_dim, (head + 1) * shape.key_dim)),
        readers_(machine.scratch(2 * kChunk, shape.key_dim)),
        keys_(machine.scratch(kChunk, shape.key_dim)),
        scores_(machine.scratch(2 * kChunk, kChunk)),
        recalled_(machine.scratch(2 * kChunk, shape.value_dim)),
        updates_(machine.scratch(kChunk, shape.value_dim)),
        total_decay_(decays_keys_ ? shape.key_dim : shape.value_dim),
        scratch_(shape.value_dim) {}

  void run_chunk(int64_t first, int64_t count) {
    const int64_t rows = shape_.delta_rule ? 2 * count : count;
    const Tensor readers = readers_.slice_rows(0, rows);
    const Tensor keys = keys_.slice_rows(0, count);
    std::ranges::fill(total_decay_, 1);
    for (int64_t i = 0; i < count; ++i) read_keys(first + i, i, count);
    if (!decays_keys_)
      gemm(machine_, readers, keys, {.transpose_b = true},
           scores_.slice_rows(0, rows).slice_columns(0, count));
    gemm(machine_, readers, state_, {}, recalled_.slice_rows(0, rows));
    for (int64_t i = 0; i < count; ++i) update(first + i, i, count);

    if (decays_keys_) {
      for (int64_t k = 0; k < shape_.key_dim; ++k)
        machine_.vectors.scale(total_decay_[k], shape_.value_dim, state_.row<float>(k));
    } else {
      machine_.thin.decay(writing(state_), shape_.key_dim, total_decay_.data(), shape_.value_dim);
    }
    gemm(machine_, keys, updates_.slice_rows(0, count), {.transpose_a = true, .accumulate = true},
         state_);
  }

 private:
  // Applies a token's decays to the first `count` rows, and to the chunk's total decay.
  void decay(int64_t token, const Tensor& rows, int64_t count) {
    const float* factors = sequence_.decays.row<float>(token) + shape_.decay_index(head_, 0, 0);
    if (shape_.decays == RecurrenceShape::kPerHead) {
      std::ranges::fill(scratch_, *factors);
      factors = scratch_.data();
    }
    machine_.thin.decay(writing(rows), count, factors, rows.columns());
    machine_.thin.decay({total_decay_.data(), 0}, 1, factors, rows.columns());
  }

  // Token i's query becomes row i of `readers_`, and its key row `count` + i.
  void read_keys(int64_t token, int64_t i, int64_t count) {
    const int64_t size = shape_.key_dim;
    const int64_t start = shape_.key_head(head_) * size;
    const float* key = sequence_.keys.row<float>(token) + start;
    std::copy_n(key, size, keys_.row<float>(i));
    if (decays_keys_) decay(token, keys_, i);
    const auto add_reader = [&](const float* x, int64_t row) {
      machine_.vectors.scale_columns(x, 1, decays_keys_ ? total_decay_.data() : nullptr, size,
                                     readers_.row<float>(row));
      if (decays_keys_) machine_.thin.dots(reading(keys_), i + 1, x, size, scores_.row<float>(row));
    };
    add_reader(sequence_.queries.row<float>(token) + start, i);
    if (shape_.delta_rule) add_reader(key, count + i);
  }

  // Multiplies a row of `readers_` by the state as it is after `count` updates.
  void recall(int64_t row, int64_t count, float* out) const {
    const int64_t size = shape_.value_dim;
    auto* earlier = recalled_.row<float>(row);
    if (!decays_keys_)
      machine_.vectors.scale_columns(earlier, 1, total_decay_.data(), size, earlier);
    machine_.thin.weighted_sum(reading(updates_), count, scores_.row<float>(row), size, out);
    machine_.vectors.add(out, earlier, size, out);
  }

  void update(int64_t token, int64_t i, int64_t count) {
    const int64_t size = shape_.value_dim;
    if (!decays_keys_) decay(token, updates_, i);
    auto* own = updates_.row<float>(i);
    std::copy_n(sequence_.values.row<float>(token) + head_ * size, size, own);
    if (shape_.delta_rule) {
      recall(count + i, i, scratch_.data());
      machine_.vectors.add_scaled(-1, scratch_.data(), size, own);
    }
    if (sequence_.residuals.defined())
      std::copy_n(own, size, sequence_.residuals.row<float>(token) + head_ * size);
    machine_.vectors.scale(sequence_.strengths.row<float>(token)[head_], size, own);
    recall(i, i + 1, sequence_.out.row<float>(token) + head_ * size);
  }

  Machine& machine_;
  const RecurrenceShape& shape_;
  const RecurrenceSequence& sequence_;
  int64_t head_;
  bool decays_keys_;  // Decays apply to `keys_` if this is set, and otherwise to `updates_`.
  Tensor state_;
  Tensor readers_;   // The queries, and then under the delta rule the keys.
  Tensor keys_;      // The left factors of the chunk's outer products.
  Tensor scores_;    // The products of `readers_` and `keys_`.
  Tensor recalled_;  // The products of `readers_` and the state at the chunk's start.
  Tensor updates_;   // The right factors of the chunk's outer products.
  std::vector<float> total_decay_;  // The decay since the chunk's start.
  std::vector<float> scratch_;
};

}  // namespace

void recurrence(Machine& machine, const RecurrenceShape& shape,
                std::span<const RecurrenceSequence> sequences) {
  for_each_index(std::ssize(sequences) * shape.value_heads, 1, [&](int64_t task) {
    const RecurrenceSequence& sequence = sequences[task / shape.value_heads];
    HeadRecurrence head(machine, shape, sequence, task % shape.value_heads);
    const int64_t tokens = sequence.out.rows();
    for (int64_t first = 0; first < tokens; first += kChunk)
      head.run_chunk(first, std::min(kChunk, tokens - first));
  });
}

}  // namespace burnish::cpu
