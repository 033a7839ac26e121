// A task scores a few dozen queries of one head against all their visible keys. Memory is therefore
// linear in the sequence length, and no online softmax is needed.

#include <algorithm>

#include "backend/cpu/rows.h"
#include "backend/cpu/threaded.h"
#include "base/interval.h"

namespace burnish::cpu {
namespace {

// Up to this many queries, keys are read in place instead of being laid out as panels.
constexpr int64_t kThinQueries = 4;
constexpr int64_t kValueDepth = 512;

Interval visible_keys(const AttentionShape& shape, const AttentionSequence& sequence,
                      int64_t query) {
  const int64_t end = sequence.keys.rows() - sequence.queries.rows() + query + 1;
  return {shape.window > 0 ? std::max<int64_t>(end - shape.window, 0) : 0,
          sequence.bidirectional ? sequence.keys.rows() : end};
}

float head_softmax_numerators(const VectorKernels& vectors, const AttentionShape& shape,
                              int64_t head, int64_t size, float* row) {
  if (shape.cap > 0)
    vectors.activate({Activation::kSoftCap, shape.cap / shape.scale}, row, nullptr, size, row);
  return softmax_numerators(vectors, shape.scale, shape.bias(head), size, row);
}

void attend_in_place(Machine& machine, const AttentionShape& shape,
                     const AttentionSequence& sequence, int64_t head) {
  const int64_t size = shape.head_dim;
  const int64_t shared = head / (shape.heads / shape.kv_heads) * size;
  std::vector<float> weights(sequence.keys.rows());
  for (int64_t query = 0; query < sequence.queries.rows(); ++query) {
    const auto [begin, end] = visible_keys(shape, sequence, query);
    float* out = sequence.out.row<float>(query) + head * size;
    machine.thin.dots(reading(sequence.keys).from(begin, shared), end - begin,
                      sequence.queries.row<float>(query) + head * size, size, weights.data());
    const float total =
        head_softmax_numerators(machine.vectors, shape, head, end - begin, weights.data());
    machine.thin.weighted_sum(reading(sequence.values).from(begin, shared), end - begin,
                              weights.data(), size, out);
    machine.vectors.scale(1 / total, size, out);
  }
}

// The keys and values of one KV head of one sequence, packed into panels for the tile kernel.
class PackedHead {
 public:
  PackedHead(Machine& machine, const AttentionShape& shape, const AttentionSequence& sequence,
             int64_t kv_head)
      : machine_(machine),
        shape_(shape),
        sequence_(sequence),
        width_(machine.tiles.columns),
        keys_(machine.scratch(round_up(sequence.keys.rows(), width_), shape.head_dim)),
        values_(machine.scratch(round_up(shape.head_dim, width_), sequence.keys.rows())) {
    const int64_t length = sequence.keys.rows();
    const int64_t column = kv_head * shape.head_dim;
    machine.tiles.pack_transposed(reading(sequence.keys).from(0, column), shape.head_dim, length,
                                  keys_.row<float>(0));
    machine.tiles.pack(reading(sequence.values).from(0, column), length, shape.head_dim,
                       values_.row<float>(0));
  }

  /// `weights` is scratch memory, with a row for each query from `first` and a column for each key.
  void attend(int64_t head, int64_t first, const Tensor& weights) const {
    const int64_t rows = weights.rows();
    const Interval keys{visible_keys(shape_, sequence_, first).begin / width_ * width_,
                        visible_keys(shape_, sequence_, first + rows - 1).end};
    const Strided<const float> queries =
        reading(sequence_.queries).from(first, head * shape_.head_dim);
    const Strided<float> out = writing(sequence_.out).from(first, head * shape_.head_dim);

    for (int64_t key = keys.begin; key < keys.end; key += width_) {
      multiply_rows({queries, keys_.row<float>(key), writing(weights).from(0, key), rows,
                     std::min(width_, round_up(keys.end - key, 16)), shape_.head_dim});
    }
    std::array<float, kMaxRows> totals;
    for (int64_t i = 0; i < rows; ++i) {
      const auto [begin, end] = visible_keys(shape_, sequence_, first + i);
      auto* row = weights.row<float>(i);
      totals[i] = head_softmax_numerators(machine_.vectors, shape_, head, end - begin, row + begin);
      std::fill(row + keys.begin, row + begin, 0.0F);
      std::fill(row + end, row + keys.end, 0.0F);
    }
    for (int64_t key = keys.begin; key < keys.end; key += kValueDepth) {
      for (int64_t d = 0; d < shape_.head_dim; d += width_) {
        multiply_rows({.a = reading(weights).from(0, key),
                       .b = values_.row<float>(d) + key * width_,
                       .c = out.from(0, d),
                       .rows = rows,
                       .columns = std::min(width_, shape_.head_dim - d),
                       .depth = std::min(kValueDepth, keys.end - key),
                       .accumulate = key > keys.begin});
      }
    }
    for (int64_t i = 0; i < rows; ++i) {
      machine_.vectors.scale(1 / totals[i], shape_.head_dim, out.from(i, 0).data);
    }
  }

  static constexpr int64_t kMaxRows = 48;

 private:
  void multiply_rows(const Tile& tall) const {
    for (int64_t row = 0; row < tall.rows; row += machine_.tiles.rows) {
      Tile tile = tall;
      tile.a = tall.a.from(row, 0);
      tile.c = tall.c.from(row, 0);
      tile.rows = std::min(machine_.tiles.rows, tall.rows - row);
      machine_.tiles.multiply(tile);
    }
  }

  Machine& machine_;
  const AttentionShape& shape_;
  const AttentionSequence& sequence_;
  int64_t width_;  // The columns in a panel.
  Tensor keys_;    // The panel for keys [k, k + width_) starts at row k.
  Tensor values_;  // The panel for features [d, d + width_) starts at row d.
};

void attend_packed(Machine& machine, const AttentionShape& shape, const AttentionSequence& sequence,
                   int64_t kv_head) {
  const PackedHead packed(machine, shape, sequence, kv_head);
  const int64_t queries = sequence.queries.rows();
  const int64_t length = sequence.keys.rows();
  // Taller tasks stream the keys less often, but waste more above the diagonal.
  const int64_t height =
      length > 1024 || sequence.bidirectional ? PackedHead::kMaxRows : PackedHead::kMaxRows / 2;
  const int64_t heads = shape.heads / shape.kv_heads;
  parallel_for(ceil_div(queries, height) * heads, 1, [&](int64_t begin, int64_t end) {
    const Tensor weights = machine.scratch(height, round_up(length, 64) + 16);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / heads * height;
      packed.attend(kv_head * heads + task % heads, first,
                    weights.slice_rows(0, std::min(height, queries - first)));
    }
  });
}

}  // namespace

float softmax_numerators(const VectorKernels& vectors, float scale, HeadBias bias, int64_t size,
                         float* row) {
  if (bias.slope != 0) vectors.add_alibi_bias(bias.slope / scale, size, row);
  const float sink =
      std::isinf(bias.sink) ? 0 : std::exp(bias.sink - scale * row[vectors.arg_max(row, size)]);
  return vectors.exponentiate(scale, row, size, row) + sink;
}

// Consecutive tasks share their keys, so a thread finds them in its cache.
void attention(Machine& machine, const AttentionShape& shape,
               std::span<const AttentionSequence> sequences) {
  std::vector<std::pair<const AttentionSequence*, int64_t>> tasks;
  const auto is_thin = [](const AttentionSequence& sequence) {
    return sequence.queries.rows() <= kThinQueries;
  };
  for (const AttentionSequence& sequence : sequences) {
    for (int64_t head = 0; head < (is_thin(sequence) ? shape.heads : shape.kv_heads); ++head)
      tasks.emplace_back(&sequence, head);
  }
  for_each_index(std::ssize(tasks), 1, [&](int64_t task) {
    const auto& [sequence, head] = tasks[task];
    (is_thin(*sequence) ? attend_in_place : attend_packed)(machine, shape, *sequence, head);
  });
}

}  // namespace burnish::cpu
