#include "backend/cpu/code_kernels.h"

#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/code_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

static_assert(std::endian::native == std::endian::little);

Range range(const float* x, int64_t size) {
  Floats low = splat(0);
  Floats high = splat(0);
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats values = load(x + i, n);
    low = hn::Min(low, values);
    high = hn::Max(high, values);
  });
  return {min_of(low), max_of(high)};
}

// IntGrid::encode.
HWY_INLINE Floats nearest_code(IntGrid grid, Floats x, Floats scale, Floats zero, DType dtype) {
  const Floats steps = round_to(dtype, hn::Add(round_to(dtype, hn::Div(x, scale)), zero));
  return hn::Round(hn::Clamp(steps, splat(grid.min()), splat(grid.max())));
}

// IntGrid::decode.
HWY_INLINE Floats value_of(Floats code, Floats scale, Floats zero, DType dtype) {
  return round_to(dtype, hn::Mul(hn::Sub(code, zero), scale));
}

HWY_INLINE void store_codes(Floats codes, int8_t* to, int64_t count) {
  store(hn::DemoteTo(kTag<int8_t>, hn::ConvertTo(kTag<int32_t>, codes)), to, count);
}

void encode(const float* x, int64_t size, DType dtype, const Placements& placements, int64_t row,
            int8_t* codes) {
  const IntGrid grid = placements.grid;
  const int64_t width = size / placements.groups();
  for (int64_t group = 0; group < placements.groups(); ++group, x += width, codes += width) {
    const Placement placement = placements.at(row, group);
    const Floats scale = splat(placement.scale);
    const Floats zero = splat(placement.zero);
    for_each_vector(width, [&](int64_t i, int64_t n) HWY_ATTR {
      store_codes(nearest_code(grid, load(x + i, n), scale, zero, dtype), codes + i, n);
    });
  }
}

// Eight codes of b bits fill exactly b bytes, so bit streams are made and read in such octets, one
// to a 64-bit lane. Three steps join neighbours: bytes to pairs, pairs to fours, fours to eight.

constexpr hn::ScalableTag<uint64_t> kOctets;
constexpr int64_t kOctetLanes = hn::MaxLanes(kOctets);
constexpr int64_t kChunkCodes = 1024;
// One more vector than a chunk needs, since an octet of under 8 bytes is moved as 8.
using Chunk = std::array<uint64_t, kChunkCodes / 8 + kOctetLanes>;

// `bits` low bits in every field of `field` bits.
constexpr uint64_t low_bits(int bits, int field) {
  const uint64_t one = (uint64_t{1} << bits) - 1;
  return field == 64 ? one : UINT64_MAX / ((uint64_t{1} << field) - 1) * one;
}

template <typename Vector>
HWY_INLINE Vector add_to_bytes(Vector x, int amount) {
#if HWY_TARGET == HWY_SCALAR
  auto parts = std::bit_cast<std::array<uint8_t, 8>>(hn::GetLane(x));
  for (uint8_t& part : parts) part += amount;
  return hn::Set(kOctets, std::bit_cast<uint64_t>(parts));
#else
  const hn::Repartition<uint8_t, decltype(kOctets)> bytes;
  const auto amounts = hn::Set(bytes, static_cast<uint8_t>(amount));
  return hn::BitCast(kOctets, hn::Add(hn::BitCast(bytes, x), amounts));
#endif
}

void pack(const int8_t* codes, int64_t size, int bits, void* words) {
  auto* stream = static_cast<std::byte*>(words);
  std::byte* const stream_end = stream + packed_words(size, bits) * 4;
  const int offset = 1 << (bits - 1);
  for (int64_t done = 0; done < size; done += kChunkCodes) {
    const int64_t count = std::min(kChunkCodes, size - done);
    const int64_t octets = ceil_div(count, 8);
    Chunk chunk;
    std::memset(chunk.data(), -offset, sizeof(chunk));  // Padding becomes zero bits.
    std::memcpy(chunk.data(), codes + done, count);
    for (int64_t i = 0; i < octets; i += kOctetLanes) {
      auto x = add_to_bytes(hn::LoadU(kOctets, &chunk[i]), offset);
#pragma GCC unroll 3
      for (int run = 1; run < 8; run *= 2) {
        const auto mask = hn::Set(kOctets, low_bits(8 * run, 16 * run));
        x = hn::Or(hn::And(x, mask), hn::ShiftRightSame(hn::AndNot(mask, x), (8 - bits) * run));
      }
      hn::StoreU(x, kOctets, &chunk[i]);
    }
    std::array<std::byte, kChunkCodes + 8> bytes;
    for (int64_t i = 0; i < octets; ++i) std::memcpy(&bytes[i * bits], &chunk[i], 8);
    stream = std::copy_n(bytes.begin(), ceil_div(count * bits, 8), stream);
  }
  std::fill(stream, stream_end, std::byte{0});
}

// Up to a chunk of codes, from the start of an octet.
HWY_INLINE void unpack_chunk(const std::byte* stream, int64_t count, int bits, Chunk& chunk) {
  const int64_t octets = ceil_div(count, 8);
  const int64_t size = ceil_div(count * bits, 8);
  if (octets == 0) return;
  // The loop below works in whole vectors.
  hn::StoreU(hn::Zero(kOctets), kOctets, &chunk[octets - 1]);
  int64_t moved = 0;
  if (bits == 4) {
    for (; (moved + kOctetLanes) * 4 <= size; moved += kOctetLanes) {
      const auto halves = hn::LoadU(hn::Rebind<uint32_t, decltype(kOctets)>(),
                                    reinterpret_cast<const uint32_t*>(stream) + moved);
      hn::StoreU(hn::PromoteTo(kOctets, halves), kOctets, &chunk[moved]);
    }
  }
  for (; moved * bits + 8 <= size; ++moved) std::memcpy(&chunk[moved], stream + moved * bits, 8);
  for (; moved < octets; ++moved) {
    chunk[moved] = 0;
    std::memcpy(&chunk[moved], stream + moved * bits, size - moved * bits);
  }
  const auto fours = hn::Set(kOctets, low_bits(4 * bits, 64));
  const auto pairs = hn::Set(kOctets, low_bits(2 * bits, 32));
  const auto ones = hn::Set(kOctets, low_bits(bits, 16));
  for (int64_t i = 0; i < octets; i += kOctetLanes) {
    auto x = hn::LoadU(kOctets, &chunk[i]);
    x = hn::Or(hn::And(x, fours),
               hn::ShiftLeft<32>(hn::And(hn::ShiftRightSame(x, 4 * bits), fours)));
    x = hn::Or(hn::And(x, pairs),
               hn::ShiftLeft<16>(hn::And(hn::ShiftRightSame(x, 2 * bits), pairs)));
    x = hn::Or(hn::And(x, ones), hn::ShiftLeft<8>(hn::And(hn::ShiftRightSame(x, bits), ones)));
    hn::StoreU(add_to_bytes(x, -(1 << (bits - 1))), kOctets, &chunk[i]);
  }
}

void unpack(const void* words, int64_t size, int bits, int8_t* codes) {
  for (int64_t done = 0; done < size; done += kChunkCodes) {
    const int64_t count = std::min(kChunkCodes, size - done);
    Chunk chunk;
    unpack_chunk(static_cast<const std::byte*>(words) + done / 8 * bits, count, bits, chunk);
    std::memcpy(codes + done, chunk.data(), count);
  }
}

// One vector of 4-bit fields, straight from the one or two words that hold them. Only the low four
// bits of each lane are the field.
[[maybe_unused]] HWY_INLINE auto load_nibbles(const uint32_t* words) {
  constexpr auto kWords = kTag<uint32_t>;
  auto lanes = hn::Set(kWords, words[0]);
  if constexpr (kLanes > 8) {
    lanes = hn::IfThenElse(hn::FirstN(kWords, 8), lanes, hn::Set(kWords, words[1]));
  }
  alignas(64) static constexpr std::array<uint32_t, 16> kShifts = {0, 4, 8, 12, 16, 20, 24, 28,
                                                                   0, 4, 8, 12, 16, 20, 24, 28};
  return hn::Shr(lanes, hn::Load(kWords, kShifts.data()));
}

// The commonest case, where vectors start on words and end within groups.
template <DType ScaleType>
void decode_nibbles(const PackedWeight& weight, int64_t row, int64_t width, int64_t group,
                    int64_t begin, int64_t end, float* out) {
  const auto& [grid, scales, zero_points] = weight.placements;
  const int64_t scale_row = scales.rows() == 1 ? 0 : row;
  const void* row_scales = scales.row(scale_row);
  const int8_t* zeros = grid.symmetric ? nullptr : zero_points.row<int8_t>(scale_row);
  const uint32_t* words = weight.words.row<uint32_t>(row) + begin / 8;
  const Floats all_fields = hn::Iota(kFloats, 0);
  for (; begin < end; ++group) {
    const Floats scale = splat(load_float(ScaleType, row_scales, group));
    const Floats zero = splat(static_cast<float>(8 + (zeros != nullptr ? zeros[group] : 0)));
    const Floats table = value_of(all_fields, scale, zero, ScaleType);
    const int64_t stop = std::min(end, (group + 1) * width);
    for (; begin < stop; begin += kLanes, words += kLanes / 8, out += kLanes) {
      const auto fields =
          hn::And(hn::BitCast(kTag<int32_t>, load_nibbles(words)), hn::Set(kTag<int32_t>, 15));
      if constexpr (kLanes == 16) {  // One register holds all the values that a group can take.
        store(hn::TableLookupLanes(table, hn::IndicesFromVec(kFloats, fields)), out);
      } else {
        store(value_of(hn::ConvertTo(kFloats, fields), scale, zero, ScaleType), out);
      }
    }
  }
}

template <DType ScaleType>
void decode_as(const PackedWeight& weight, int64_t row, int64_t begin, int64_t end, float* out) {
  const int bits = weight.placements.grid.bits;
  // This runs for every row, and older processors divide 64-bit integers several times slower.
  const int64_t width =
      static_cast<uint32_t>(weight.columns) / static_cast<uint32_t>(weight.placements.groups());
  int64_t group = static_cast<uint32_t>(begin) / static_cast<uint32_t>(width);
  if constexpr (kLanes == 8 || kLanes == 16) {
    if (bits == 4 && (width | begin | end) % kLanes == 0) {
      return decode_nibbles<ScaleType>(weight, row, width, group, begin, end, out);
    }
  }
  for (int64_t start = begin / 8 * 8; start < end; start += kChunkCodes) {
    const int64_t stop = std::min(start + kChunkCodes, end);
    Chunk chunk;
    unpack_chunk(weight.words.row<std::byte>(row) + start / 8 * bits, stop - start, bits, chunk);
    while (begin < stop) {
      const Placement placement = weight.placements.at(row, group);
      const Floats scale = splat(placement.scale);
      const Floats zero = splat(placement.zero);
      const int8_t* codes = reinterpret_cast<const int8_t*>(chunk.data()) + (begin - start);
      const int64_t count = std::min(stop, (group + 1) * width) - begin;
      for_each_vector(count, [&](int64_t i, int64_t n) HWY_ATTR {
        const auto code = hn::ConvertTo(kFloats, hn::PromoteTo(kTag<int32_t>, load(codes + i, n)));
        store(value_of(code, scale, zero, ScaleType), out + i, n);
      });
      out += count;
      begin += count;
      if (begin == (group + 1) * width) ++group;
    }
  }
}

void decode(const PackedWeight& weight, int64_t row, int64_t begin, int64_t end, float* out) {
  switch (weight.placements.scales.dtype()) {
    case DType::kBF16: return decode_as<DType::kBF16>(weight, row, begin, end, out);
    case DType::kF16: return decode_as<DType::kF16>(weight, row, begin, end, out);
    default: return decode_as<DType::kF32>(weight, row, begin, end, out);
  }
}

// Each column waits for the one before, so the lanes hold different outputs, and several vectors
// of them keep the dividers busy.
constexpr int kSweepVectors = 4;

void sweep(const SweepBlock& block, int64_t first) {
  const int64_t columns = block.weights.rows();
  Floats errors[SweepBlock::kMaxColumns][kSweepVectors];
  for (int64_t j = columns - 1; j >= 0; --j) {
    Floats sums[kSweepVectors] = {splat(0), splat(0), splat(0), splat(0)};
    for (int64_t i = columns - 1; i > j; --i) {
      const Floats factor = splat(block.factor.row<float>(i)[j]);
#pragma GCC unroll 4
      for (int v = 0; v < kSweepVectors; ++v) sums[v] = hn::MulAdd(errors[i][v], factor, sums[v]);
    }
    const Floats pivot = splat(block.factor.row<float>(j)[j]);
#pragma GCC unroll 4
    for (int v = 0; v < kSweepVectors; ++v) {
      const int64_t at = first + v * kLanes;
      const int64_t n = block.weights.columns() - at;
      errors[j][v] = splat(0);
      if (n <= 0) continue;
      const Floats weight = load(block.weights.row<float>(j) + at, n);
      const Floats scale = load(block.scales.row<float>(block.groups[j]) + at, n);
      const Floats zero = load(block.zero_points.row<float>(block.groups[j]) + at, n);
      const Floats correction = hn::Add(load(block.corrections.row<float>(j) + at, n), sums[v]);
      const Floats target = hn::Add(weight, hn::Div(correction, pivot));
      const Floats code = nearest_code(block.grid, target, scale, zero, DType::kF32);
      errors[j][v] = hn::Sub(weight, value_of(code, scale, zero, block.scale_dtype));
      store(errors[j][v], block.weights.row<float>(j) + at, n);
      store_codes(code, block.codes.row<int8_t>(j) + at, n);
    }
  }
}

const CodeKernels* code_table() {
  static constexpr CodeKernels kTable{
      .range = range,
      .encode = encode,
      .pack = pack,
      .unpack = unpack,
      .decode = decode,
      .sweep = sweep,
      .sweep_width = kSweepVectors * kLanes,
  };
  return &kTable;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(code_table);
const CodeKernels& code_kernels() { return *HWY_DYNAMIC_DISPATCH(code_table)(); }

}  // namespace burnish::cpu
#endif
