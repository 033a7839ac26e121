#include <cstring>

#include "backend/reference/plain.h"
#include "backend/sparse_backend.h"

namespace burnish::reference {
namespace {

uint32_t magnitude_at(const Tensor& x, int64_t row, int64_t column) {
  uint32_t bits = 0;
  std::memcpy(&bits, x.row<std::byte>(row) + column * size_of(x.dtype()), size_of(x.dtype()));
  return bits & magnitude_bits(x.dtype());
}

// The sweep for one output channel. It may be restarted from any position.
struct Sweep {
  void settle(int64_t j, bool kept) {
    const double correction =
        at(block.corrections, j, out) + sum(std::ssize(errors) - j - 1, [&](int64_t k) {
          return errors[j + 1 + k] * at(block.factor, j + 1 + k, j);
        });
    const float weight = at(block.weights, j, out);
    at(block.values, j, out) =
        kept && weight != 0 ? static_cast<float>(weight + correction / at(block.factor, j, j)) : 0;
    errors[j] = double{weight} - at(block.values, j, out);
  }

  // Returns the positions of the group that ends at `end`, from the lowest score to the highest.
  std::vector<int64_t> rank(int64_t end) {
    std::vector<int64_t> order;
    for (int64_t j = end - 1; j >= end - block.structure.group; --j) {
      settle(j, true);
      order.push_back(j);
    }
    const auto score = [&](int64_t j) {
      return std::fabs(at(block.values, j, out) * at(block.factor, j, j));
    };
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return score(a) < score(b); });
    return order;
  }

  const PruneBlock& block;
  int64_t out;
  std::vector<double> errors = std::vector<double>(block.weights.rows());
};

// Calls `visit(matrix element, compact element, bytes)` for each element whose bit is set.
template <typename Visit>
void for_each_marked(const Tensor& x, const Tensor& bitmask, std::span<const int64_t> starts,
                     const Tensor& values, Visit visit) {
  const int64_t size = size_of(x.dtype());
  int64_t next = starts[0];
  for_each_element(x, [&](int64_t i, int64_t j) {
    if ((bitmask.row<uint8_t>(i)[j / 8] >> j % 8) % 2 == 0) return;
    visit(x.row<std::byte>(i) + j * size, values.row<std::byte>(0) + next++ * size, size);
  });
}

void prune_one(const PruneBlock& block) {
  const auto [removed, group] = block.structure;
  for (int64_t out = 0; out < block.weights.columns(); ++out) {
    Sweep sweep{block, out};
    std::vector<int64_t> dropped;
    for (int64_t j = block.weights.rows() - 1; j >= 0; --j) {
      if (group > 0 && (j + 1) % group == 0) {
        dropped = sweep.rank(j + 1);
        dropped.resize(removed);
      }
      sweep.settle(j, block.kept.defined() ? block.kept.row<int8_t>(j)[out] != 0
                                           : std::count(dropped.begin(), dropped.end(), j) == 0);
    }
    for (int64_t j = 0; j < block.weights.rows(); ++j) {
      at(block.weights, j, out) = static_cast<float>(sweep.errors[j]);
    }
  }
}

class Sparse final : public SparseBackend {
 public:
  void masked_fill(const Tensor& mask, bool kept, float value, const Tensor& out) override {
    for_each_element(out, [&](int64_t i, int64_t j) {
      if ((mask.row<int8_t>(i)[j] != 0) == kept) at(out, i, j) = value;
    });
  }

  void keep_largest(const Tensor& x, GroupShape group_shape, int64_t count,
                    const Tensor& mask) override {
    const Shape counts = group_shape.count_in(x.rows(), x.columns());
    for (int64_t index = 0; index < element_count(counts); ++index) {
      const Tensor values = group_shape.of(x, index / counts[1], index % counts[1]);
      const Tensor kept = group_shape.of(mask, index / counts[1], index % counts[1]);
      std::vector<std::tuple<uint32_t, int64_t, int64_t>> order;
      for_each_element(values, [&](int64_t i, int64_t j) {
        order.emplace_back(magnitude_at(values, i, j), i, j);
      });
      std::sort(order.rbegin(), order.rend());
      for (int64_t rank = 0; const auto& [magnitude, i, j] : order) {
        kept.row<int8_t>(i)[j] = rank++ < count ? 1 : 0;
      }
    }
  }

  void prune(std::span<const PruneBlock> blocks) override {
    for (const PruneBlock& block : blocks) prune_one(block);
  }

  std::vector<int64_t> mark_nonzeros(const Tensor& x, NibbleMap padding,
                                     const Tensor& bitmask) override {
    std::vector<int64_t> counts(x.rows());
    for_each_element(bitmask, [&](int64_t i, int64_t byte) {
      int bits = 0;
      int present = 0;
      for (int64_t j = 8 * byte; j < std::min(8 * byte + 8, x.columns()); ++j) {
        bits |= (magnitude_at(x, i, j) != 0 ? 1 : 0) << j % 8;
        present |= 1 << j % 8;
      }
      counts[i] += std::popcount(bitmask.row<uint8_t>(i)[byte] = padding(bits) & present);
    });
    return counts;
  }

  void compact(const Tensor& x, const Tensor& bitmask, std::span<const int64_t> starts,
               const Tensor& values) override {
    for_each_marked(x, bitmask, starts, values,
                    [](void* dense, void* kept, int64_t size) { std::memcpy(kept, dense, size); });
  }

  void expand(const Tensor& values, const Tensor& bitmask, std::span<const int64_t> starts,
              const Tensor& out) override {
    for (int64_t i = 0; i < out.rows(); ++i) std::memset(out.row(i), 0, out.row_bytes());
    for_each_marked(out, bitmask, starts, values,
                    [](void* dense, void* kept, int64_t size) { std::memcpy(dense, kept, size); });
  }
};

}  // namespace

SparseBackend& sparse_backend() {
  static Sparse backend;
  return backend;
}

}  // namespace burnish::reference
