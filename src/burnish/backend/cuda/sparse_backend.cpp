#include "backend/cuda/call.h"
#include "base/error.h"

namespace burnish::cuda {
namespace {

// Returns the bound that exactly `count` keys reach, by a radix select.
RankKey least_kept(Call& call, const Tensor& x, int64_t count) {
  constexpr int kBits = CountAtLeast::kDigitBits;
  RankKey bound = 0;
  for (int shift = kRankKeyBits / kBits * kBits; shift >= 0; shift -= kBits) {
    const auto at_least =
        call.total(CountAtLeast{chunks_of<16>(x), call.in(x), bound, shift}).by_digit;
    RankKey digit = at_least.size() - 1;
    while (digit > 0 && at_least[digit] < count) --digit;
    bound += digit << shift;
    if (at_least[digit] == count) break;
  }
  return bound;
}

class Sparse final : public SparseBackend {
 public:
  explicit Sparse(Gpu& gpu) : gpu_(gpu) {}

  void masked_fill(const Tensor& mask, bool kept, float value, const Tensor& out) override {
    Call call(gpu_);
    call.run(MaskedFill{chunks_of<4>(out), call.in(mask), kept, value, call.both(out)});
  }

  void keep_largest(const Tensor& x, GroupShape group_shape, int64_t count,
                    const Tensor& mask) override {
    BURNISH_ASSERT(x.rows() * x.columns() <= INT32_MAX);
    Call call(gpu_);
    if (group_shape.rows == 1 && group_shape.columns <= KeepLargestOfFew::kMaxGroup) {
      return call.run(KeepLargestOfFew{chunks_of<1>(x), call.in(x), Divisor(group_shape.columns),
                                       static_cast<int>(count), call.out(mask)});
    }
    if (is_per_tensor(x, group_shape)) {
      const Tensor values = call.reading(x);
      return call.run(KeepAtLeast{chunks_of<16>(x), call.in(values),
                                  least_kept(call, values, count), call.out(mask)});
    }
    call.run(KeepLargest{group_teams(x, group_shape), call.in(x), static_cast<int>(count),
                         call.out(mask)});
  }

  void prune(std::span<const PruneBlock> blocks) override {
    Call call(gpu_);
    std::vector<PruneProblem> problems;
    for (const PruneBlock& block : blocks) {
      problems.push_back({call.both(block.weights), call.in(block.corrections),
                          call.in(block.factor), call.in(block.kept), block.structure,
                          call.out(block.values)});
    }
    call.run_each_output(problems);
  }

  std::vector<int64_t> mark_nonzeros(const Tensor& x, NibbleMap padding,
                                     const Tensor& bitmask) override {
    Call call(gpu_);
    const Tensor counts = gpu_.empty(DType::kI64, {x.rows()});
    call.run(MarkNonzeros{{x.rows(), kWarp},
                          call.in(x),
                          padding,
                          call.out(bitmask),
                          call.out(counts).row<int64_t>(0)});
    const Tensor copy = counts.host();
    return {copy.row<int64_t>(0), copy.row<int64_t>(1)};
  }

  void compact(const Tensor& x, const Tensor& bitmask, std::span<const int64_t> starts,
               const Tensor& values) override {
    Call call(gpu_);
    call.run(MoveMarked{{x.rows(), kWarp},
                        false,
                        call.in(x),
                        call.in(bitmask),
                        call.in(starts),
                        call.out(values).data});
  }

  void expand(const Tensor& values, const Tensor& bitmask, std::span<const int64_t> starts,
              const Tensor& out) override {
    Call call(gpu_);
    call.run(MoveMarked{{out.rows(), kWarp},
                        true,
                        call.out(out),
                        call.in(bitmask),
                        call.in(starts),
                        call.in(values).data});
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<SparseBackend> make_sparse_backend(Gpu& gpu) {
  return std::make_unique<Sparse>(gpu);
}

}  // namespace burnish::cuda
