// SparseBackend for the CPU: SIMD loops over one row, and the class that spreads them over threads.

#include <cstring>

#include "backend/cpu/rows.h"
#include "backend/cpu/shuffles.h"
#include "backend/cpu/threaded.h"
#include "backend/sparse_backend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/sparse_backend.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Ints magnitudes(const float* x, int64_t count) {
  return hn::And(bits_of(load(x, count)), splat_int(INT32_MAX));
}

void fill_row(const int8_t* mask, bool kept, float value, int64_t size, float* out) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats old = load(out + i, n);
    store(
        hn::IfThenElse(load_mask(mask, i, n), kept ? splat(value) : old, kept ? old : splat(value)),
        out + i, n);
  });
}

// The number of magnitudes that are at least each of three bounds.
struct CountsAtLeast {
  std::array<int64_t, 3> counts = {};

  CountsAtLeast& operator+=(const CountsAtLeast& other) {
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    return *this;
  }
};

// The bounds are `base` plus one, two and three times `step`. A bound is the bit pattern of a float
// magnitude.
CountsAtLeast count_at_least(const float* x, int64_t size, int32_t base, int32_t step) {
  Ints totals[3] = {splat_int(0), splat_int(0), splat_int(0)};
  const auto below = [&](int64_t k) {
    return static_cast<int32_t>(std::min<int64_t>(base + k * step - 1, INT32_MAX));
  };
  const Ints limits[3] = {splat_int(below(1)), splat_int(below(2)), splat_int(below(3))};
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Ints values = magnitudes(x + i, n);
#pragma GCC unroll 3
    for (int k = 0; k < 3; ++k) {
      totals[k] = hn::Sub(totals[k], hn::VecFromMask(kInts, hn::Gt(values, limits[k])));
    }
  });
  CountsAtLeast result;
  for (int k = 0; k < 3; ++k) result.counts[k] = hn::GetLane(hn::SumOfLanes(kInts, totals[k]));
  return result;
}

void keep_at_least(const float* x, int64_t size, int32_t bound, int8_t* mask) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const auto kept = hn::Gt(magnitudes(x + i, n), splat_int(bound - 1));
    store_low_bits(hn::IfThenElseZero(kept, splat_int(1)), mask + i, n);
  });
}

// Each lane counts the elements of its group that rank above it. `group` must divide kLanes.
void keep_in_short_groups(const float* x, int64_t size, int group, int count, int8_t* mask) {
  const Ints lanes = hn::Iota(kInts, 0);
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Ints own = magnitudes(x + i, n);
    Ints room = splat_int(count);
    for (int k = 1; k < group; ++k) {
      const Ints partners = hn::Xor(lanes, splat_int(k));
      const Ints other = hn::TableLookupLanes(own, hn::IndicesFromVec(kInts, partners));
      const Ints bar = hn::Add(own, hn::VecFromMask(kInts, hn::Gt(partners, lanes)));
      room = hn::Add(room, hn::VecFromMask(kInts, hn::Gt(other, bar)));
    }
    store_low_bits(hn::IfThenElseZero(hn::Gt(room, splat_int(0)), splat_int(1)), mask + i, n);
  });
}

// SparseGPT's sweep over one block. The lanes hold different output channels.
class Pruning {
 public:
  HWY_INLINE Pruning(const PruneBlock& block, int64_t first)
      : block_(block), first_(first), count_(block.weights.columns() - first) {
    for (int64_t j = 0; j < block.weights.rows(); ++j) corrections_[j] = read(block.corrections, j);
  }

  HWY_INLINE void run() {
    const int group = block_.structure.group;
    for (int64_t j = block_.weights.rows() - 1; j >= 0; --j) {
      if (group > 0 && (j + 1) % group == 0) look_ahead(j + 1 - group, j + 1);
      const auto kept =
          group > 0 ? survives(j) : load_mask(row_or_null<int8_t>(block_.kept, j), first_, count_);
      const Floats weight = read(block_.weights, j);
      const Floats value = hn::IfThenElseZero(kept, target(j, weight, corrections_));
      const Floats error = hn::Sub(weight, value);
      spread(j, error, 0, corrections_);
      store(error, block_.weights.row<float>(j) + first_, count_);
      store(value, block_.values.row<float>(j) + first_, count_);
    }
  }

 private:
  using Column = Floats[SweepBlock::kMaxColumns];

  [[nodiscard]] HWY_INLINE Floats read(const Tensor& x, int64_t j) const {
    return load(x.row<float>(j) + first_, count_);
  }
  [[nodiscard]] HWY_INLINE Floats pivot(int64_t j) const {
    return splat(block_.factor.row<float>(j)[j]);
  }
  [[nodiscard]] HWY_INLINE Floats target(int64_t j, Floats weight, const Column& sums) const {
    return hn::IfThenZeroElse(hn::Eq(weight, splat(0)),
                              hn::Add(weight, hn::Div(sums[j], pivot(j))));
  }
  HWY_INLINE void spread(int64_t j, Floats error, int64_t begin, Column& sums) const {
    const float* factors = block_.factor.row<float>(j);
    for (int64_t i = begin; i < j; ++i) sums[i] = hn::MulAdd(error, splat(factors[i]), sums[i]);
  }

  HWY_INLINE void look_ahead(int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; ++j) scores_[j] = corrections_[j];
    for (int64_t j = end - 1; j >= begin; --j) {
      const Floats weight = read(block_.weights, j);
      const Floats value = target(j, weight, scores_);
      spread(j, hn::Sub(weight, value), begin, scores_);
      scores_[j] = hn::Abs(hn::Mul(value, pivot(j)));
    }
  }

  [[nodiscard]] HWY_INLINE hn::Mask<FloatTag> survives(int64_t j) const {
    const auto [removed, group] = block_.structure;
    Floats beaten = splat(0);
    for (int64_t i = j - j % group; i < j - j % group + group; ++i) {
      const auto loses = i > j ? hn::Le(scores_[i], scores_[j]) : hn::Lt(scores_[i], scores_[j]);
      beaten = hn::Add(beaten, hn::IfThenElseZero(loses, splat(1)));
    }
    return hn::Ge(beaten, splat(static_cast<float>(removed)));
  }

  Column corrections_;
  Column scores_;
  const PruneBlock& block_;
  int64_t first_;
  int64_t count_;
};

// Returns the non-zero bitmask of 64 elements.
template <typename Bits>
HWY_INLINE uint64_t nonzeros_of(const Bits* x, Bits magnitude) {
  constexpr hn::CappedTag<Bits, 64> kBits;
  uint64_t zeros = 0;
#pragma GCC unroll 16
  for (size_t i = 0; i < 64; i += hn::MaxLanes(kBits)) {
    const auto values = hn::And(hn::LoadU(kBits, x + i), hn::Set(kBits, magnitude));
    uint64_t part = 0;
    auto* bytes = reinterpret_cast<uint8_t*>(&part);
    if constexpr (sizeof(Bits) == 2 && HWY_TARGET == HWY_AVX2) {
      // The mask of 16-bit lanes would take a PEXT, which is very slow before Zen 3.
      constexpr hn::Rebind<int8_t, decltype(kBits)> kBytes;
      const auto narrow =
          hn::DemoteTo(kBytes, hn::BitCast(hn::RebindToSigned<decltype(kBits)>(), values));
      hn::StoreMaskBits(kBytes, hn::Eq(narrow, hn::Zero(kBytes)), bytes);
    } else {
      hn::StoreMaskBits(kBits, hn::Eq(values, hn::Zero(kBits)), bytes);
    }
    zeros |= part << i;
  }
  return ~zeros;
}

// Whether each nibble has exactly two bits set, so that there is nothing to pad.
HWY_INLINE bool has_pairs(uint64_t bits) {
  constexpr uint64_t kNibbles = 0x1111111111111111;
  const uint64_t halves = bits - ((bits >> 1) & 5 * kNibbles);
  return (halves & 3 * kNibbles) + ((halves >> 2) & 3 * kNibbles) == 2 * kNibbles;
}

// Writes the bitmask of one row, and returns the number of bits set.
template <typename Bits>
int64_t mark(const void* elements, int64_t size, uint32_t magnitude, NibbleMap padding,
             uint8_t* bitmask) {
  const auto* x = static_cast<const Bits*>(elements);
  const auto padded = [&](uint64_t bits) {
    if (padding == NibbleMap() || has_pairs(bits)) return bits;
    uint64_t result = 0;
    for (int at = 0; at < 64; at += 8) result |= uint64_t{padding(bits >> at)} << at;
    return result;
  };
  int64_t count = 0;
  int64_t i = 0;
  for (; i + 64 <= size; i += 64) {
    const uint64_t bits = padded(nonzeros_of<Bits>(x + i, magnitude));
    std::memcpy(bitmask + i / 8, &bits, sizeof(bits));
    count += static_cast<int64_t>(hwy::PopCount(bits));
  }
  if (i == size) return count;
  std::array<Bits, 64> rest = {};
  std::copy(x + i, x + size, rest.begin());
  const uint64_t bits =
      padded(nonzeros_of<Bits>(rest.data(), magnitude)) & ~(UINT64_MAX << (size - i));
  std::memcpy(bitmask + i / 8, &bits, ceil_div(size - i, 8));
  return count + static_cast<int64_t>(hwy::PopCount(bits));
}

template <int Bytes>
HWY_INLINE void shuffle(const uint8_t* from, const uint8_t* indices, uint8_t* to) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < Bytes; ++i) to[i] = indices[i] < Bytes ? from[indices[i]] : 0;
#else
  constexpr hn::FixedTag<uint8_t, Bytes> kBytes;
  hn::StoreU(hn::TableLookupBytesOr0(hn::LoadU(kBytes, from), hn::LoadU(kBytes, indices)), kBytes,
             to);
#endif
}

// A shuffle accesses a whole vector of the values, so the last few are moved one by one. `count`
// of the `size` bits in the bitmask are set.
template <int Width, bool Expands>
void move_marked(const uint8_t* from, uint8_t* to, const uint8_t* bitmask, int64_t size,
                 int64_t count) {
  using Table = Shuffles<Width>;
  const Table& table = kShuffles<Width>;
  int64_t i = 0;
  int64_t done = 0;
  for (; i + Table::kElements <= size && done + Table::kBytes <= count * Width;
       i += Table::kElements) {
    const int pattern = Table::pattern_at(bitmask, i);
    shuffle<Table::kBytes>(from + (Expands ? done : i * Width),
                           (Expands ? table.spread : table.gather)[pattern].data(),
                           to + (Expands ? i * Width : done));
    done += table.bytes[pattern];
  }
  if (Expands) std::memset(to + i * Width, 0, (size - i) * Width);
  for (; done < count * Width; ++i) {
    if ((bitmask[i / 8] >> i % 8) % 2 == 0) continue;
    std::memcpy(to + (Expands ? i * Width : done), from + (Expands ? done : i * Width), Width);
    done += Width;
  }
}

template <bool Expands>
auto mover(int width) {
  if (width == 1) return move_marked<1, Expands>;
  return width == 2 ? move_marked<2, Expands> : move_marked<4, Expands>;
}

class Sparse final : public SparseBackend {
 public:
  void masked_fill(const Tensor& mask, bool kept, float value, const Tensor& out) override {
    for_each_row(out, [&](int64_t i) {
      fill_row(mask.row<int8_t>(i), kept, value, out.columns(), out.row<float>(i));
    });
  }

  void keep_largest(const Tensor& x, GroupShape group_shape, int64_t count,
                    const Tensor& mask) override {
    if (group_shape.rows == 1 && kLanes % group_shape.columns == 0) {
      return for_each_row(x, [&](int64_t i) {
        keep_in_short_groups(x.row<float>(i), x.columns(), static_cast<int>(group_shape.columns),
                             static_cast<int>(count), mask.row<int8_t>(i));
      });
    }
    const Shape counts = group_shape.count_in(x.rows(), x.columns());
    const int64_t total = element_count(counts);
    for_each_index(total, grain_for(8 * x.rows() * x.columns() / total), [&](int64_t i) {
      keep_in_group(group_shape.of(x, i / counts[1], i % counts[1]), count,
                    group_shape.of(mask, i / counts[1], i % counts[1]));
    });
  }

  void prune(std::span<const PruneBlock> blocks) override {
    for (const PruneBlock& block : blocks) {
      for_each_index(ceil_div(block.weights.columns(), kLanes), 8,
                     [&](int64_t task) HWY_ATTR { Pruning(block, task * kLanes).run(); });
    }
  }

  std::vector<int64_t> mark_nonzeros(const Tensor& x, NibbleMap padding,
                                     const Tensor& bitmask) override {
    const int64_t width = size_of(x.dtype());
    const auto mark_row =
        width == 1 ? mark<uint8_t> : (width == 2 ? mark<uint16_t> : mark<uint32_t>);
    std::vector<int64_t> counts(x.rows());
    for_each_row(x, [&](int64_t i) {
      counts[i] = mark_row(x.row(i), x.columns(), magnitude_bits(x.dtype()), padding,
                           bitmask.row<uint8_t>(i));
    });
    return counts;
  }

  void compact(const Tensor& x, const Tensor& bitmask, std::span<const int64_t> starts,
               const Tensor& values) override {
    const auto width = static_cast<int>(size_of(x.dtype()));
    for_each_row(x, [&](int64_t i) {
      mover<false>(width)(x.row<uint8_t>(i), values.row<uint8_t>(0) + starts[i] * width,
                          bitmask.row<uint8_t>(i), x.columns(), starts[i + 1] - starts[i]);
    });
  }

  void expand(const Tensor& values, const Tensor& bitmask, std::span<const int64_t> starts,
              const Tensor& out) override {
    const auto width = static_cast<int>(size_of(out.dtype()));
    for_each_row(out, [&](int64_t i) {
      mover<true>(width)(values.row<uint8_t>(0) + starts[i] * width, out.row<uint8_t>(i),
                         bitmask.row<uint8_t>(i), out.columns(), starts[i + 1] - starts[i]);
    });
  }

 private:
  // Finds the greatest bound that `count` magnitudes reach, two bits in each pass. Then it drops
  // the earliest elements that equal the bound, until exactly `count` are left.
  static void keep_in_group(const Tensor& x, int64_t count, const Tensor& mask) {
    int32_t bound = 0;
    int64_t surplus = x.rows() * x.columns() - count;
    for (int32_t step = 1 << 30; step > 0 && surplus > 0; step /= 4) {
      const auto in_row = [&](int64_t i) {
        return count_at_least(x.row<float>(i), x.columns(), bound, step);
      };
      for (const int64_t at_least :
           (x.rows() == 1 ? in_row(0) : sum_rows(x.rows(), x.columns(), in_row)).counts) {
        if (at_least < count || bound > INT32_MAX - step) break;
        bound += step;
        surplus = at_least - count;
      }
    }
    for_each_row(x, [&](int64_t i) {
      keep_at_least(x.row<float>(i), x.columns(), bound, mask.row<int8_t>(i));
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
};

std::unique_ptr<SparseBackend> make_sparse_backend() { return std::make_unique<Sparse>(); }

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

BURNISH_DISPATCH(make_sparse_backend)
