// Spreads the loops of sparse_kernels.h over threads.

#include "backend/cpu/rows.h"
#include "backend/cpu/sparse_kernels.h"

namespace burnish::cpu {
namespace {

class Sparse final : public SparseBackend {
 public:
  void masked_fill(const Tensor& mask, bool kept, float value, const Tensor& out) override {
    for_each_row(out, [&](int64_t i) {
      kernels_.masked_fill(mask.row<int8_t>(i), kept, value, out.columns(), out.row<float>(i));
    });
  }

  void keep_largest(const Tensor& x, GroupShape group_shape, int64_t count,
                    const Tensor& mask) override {
    if (group_shape.rows == 1 && kernels_.lanes % group_shape.columns == 0) {
      return for_each_row(x, [&](int64_t i) {
        kernels_.keep_largest(x.row<float>(i), x.columns(), static_cast<int>(group_shape.columns),
                              static_cast<int>(count), mask.row<int8_t>(i));
      });
    }
    const Shape counts = group_shape.count_in(x.rows(), x.columns());
    const int64_t total = element_count(counts);
    parallel_for(total, grain_for(8 * x.rows() * x.columns() / total),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     keep_in_group(group_shape.of(x, i / counts[1], i % counts[1]), count,
                                   group_shape.of(mask, i / counts[1], i % counts[1]));
                   }
                 });
  }

  void prune(std::span<const PruneBlock> blocks) override {
    const int64_t width = kernels_.lanes;
    for (const PruneBlock& block : blocks) {
      parallel_for(ceil_div(block.weights.columns(), width), 8, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) kernels_.prune(block, task * width);
      });
    }
  }

  std::vector<int64_t> mark_nonzeros(const Tensor& x, NibbleMap padding,
                                     const Tensor& bitmask) override {
    std::vector<int64_t> counts(x.rows());
    for_each_row(x, [&](int64_t i) {
      counts[i] = kernels_.mark_nonzeros(x.dtype(), x.row(i), x.columns(), padding,
                                         bitmask.row<uint8_t>(i));
    });
    return counts;
  }

  void compact(const Tensor& x, const Tensor& bitmask, std::span<const int64_t> starts,
               const Tensor& values) override {
    const auto width = static_cast<int>(size_of(x.dtype()));
    for_each_row(x, [&](int64_t i) {
      kernels_.compact(width, x.row<uint8_t>(i), x.columns(), bitmask.row<uint8_t>(i),
                       starts[i + 1] - starts[i], values.row<uint8_t>(0) + starts[i] * width);
    });
  }

  void expand(const Tensor& values, const Tensor& bitmask, std::span<const int64_t> starts,
              const Tensor& out) override {
    const auto width = static_cast<int>(size_of(out.dtype()));
    for_each_row(out, [&](int64_t i) {
      kernels_.expand(width, values.row<uint8_t>(0) + starts[i] * width, starts[i + 1] - starts[i],
                      bitmask.row<uint8_t>(i), out.columns(), out.row<uint8_t>(i));
    });
  }

 private:
  // Finds the greatest bound that `count` magnitudes reach, two bits in each pass. Then it drops
  // the earliest elements that equal the bound, until exactly `count` are left.
  void keep_in_group(const Tensor& x, int64_t count, const Tensor& mask) const {
    int32_t bound = 0;
    int64_t surplus = x.rows() * x.columns() - count;
    for (int32_t step = 1 << 30; step > 0 && surplus > 0; step /= 4) {
      const auto in_row = [&](int64_t i) {
        return kernels_.count_at_least(x.row<float>(i), x.columns(), bound, step);
      };
      for (const int64_t at_least :
           (x.rows() == 1 ? in_row(0) : sum_rows(x.rows(), x.columns(), in_row)).counts) {
        if (at_least < count || bound > INT32_MAX - step) break;
        bound += step;
        surplus = at_least - count;
      }
    }
    for_each_row(x, [&](int64_t i) {
      kernels_.keep_at_least(x.row<float>(i), x.columns(), bound, mask.row<int8_t>(i));
    });
    for (int64_t i = 0; surplus > 0; ++i) {
      const float* row = x.row<float>(i);
      for (int64_t j = 0; j < x.columns() && surplus > 0; ++j) {
        if ((std::bit_cast<int32_t>(row[j]) & INT32_MAX) != bound) continue;
        mask.row<int8_t>(i)[j] = 0;
        --surplus;
      }
    }
  }

  const SparseKernels& kernels_ = sparse_kernels();
};

}  // namespace

std::unique_ptr<SparseBackend> make_sparse_backend() { return std::make_unique<Sparse>(); }

}  // namespace burnish::cpu
