// Between codes, one to a byte, and the bit streams of a PackedWeight.

#if defined(BURNISH_STREAMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_STREAMS_INL_H
#undef BURNISH_STREAMS_INL_H
#else
#define BURNISH_STREAMS_INL_H
#endif

#include <bit>
#include <cstring>
#include <span>

#include "backend/cpu/lanes-inl.h"
#include "tensor/weight.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

static_assert(std::endian::native == std::endian::little);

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

// Fields of 4 and 8 bits need no such steps. Each 16-bit lane holds two codes. These two return
// how many codes they did: whole octets, up to the last few.

constexpr hn::ScalableTag<uint16_t> kPairs;
constexpr hn::Rebind<uint8_t, decltype(kPairs)> kPackedPairs;
constexpr int64_t kPairCodes = 2 * hn::MaxLanes(kPairs);

HWY_INLINE auto in_both_bytes(int value) {
  return hn::Set(kPairs, static_cast<uint16_t>((value & 0xff) * 0x101));
}

inline int64_t pack_pairs(const int8_t* codes, int64_t size, BitLayout fields, uint8_t* stream) {
  if (fields.bits != 4 && fields.bits != 8) return 0;
  size -= size % std::max<int64_t>(kPairCodes, 8);
  // An offset is the field's top bit or nothing, so adding it is flipping that bit.
  const auto offsets = in_both_bytes(fields.offset);
  for (int64_t i = 0; i < size; i += kPairCodes) {
    auto x = hn::Xor(hn::LoadU(kPairs, reinterpret_cast<const uint16_t*>(codes + i)), offsets);
    if (fields.bits == 8) {
      hn::StoreU(x, kPairs, reinterpret_cast<uint16_t*>(stream + i));
    } else {
      x = hn::And(x, in_both_bytes(15));
      x = hn::Or(x, hn::ShiftRight<4>(x));
      hn::StoreU(hn::TruncateTo(kPackedPairs, x), kPackedPairs, stream + i / 2);
    }
  }
  return size;
}

inline int64_t unpack_pairs(const uint8_t* stream, int64_t size, BitLayout fields, int8_t* codes) {
  if (fields.bits != 4 && fields.bits != 8) return 0;
  size -= size % std::max<int64_t>(kPairCodes, 8);
  for (int64_t i = 0; i < size; i += kPairCodes) {
    auto x = in_both_bytes(fields.offset);
    if (fields.bits == 8) {
      x = hn::Xor(hn::LoadU(kPairs, reinterpret_cast<const uint16_t*>(stream + i)), x);
    } else {
      x = hn::PromoteTo(kPairs, hn::LoadU(kPackedPairs, stream + i / 2));
      x = hn::And(hn::Or(x, hn::ShiftLeft<4>(x)), in_both_bytes(15));
      // Subtracts within each byte: with 128 added, and flipped back after, none borrows.
      x = hn::Xor(hn::Add(x, in_both_bytes(128 - fields.offset)), in_both_bytes(128));
    }
    hn::StoreU(x, kPairs, reinterpret_cast<uint16_t*>(codes + i));
  }
  return size;
}

inline void pack(const int8_t* codes, int64_t size, BitLayout fields, std::span<uint8_t> out) {
  const auto [bits, offset] = fields;
  int64_t done = pack_pairs(codes, size, fields, out.data());
  auto stream = out.begin() + done / 8 * bits;
  for (; done < size; done += kChunkCodes) {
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
    std::array<uint8_t, kChunkCodes + 8> bytes;
    for (int64_t i = 0; i < octets; ++i) std::memcpy(&bytes[i * bits], &chunk[i], 8);
    stream = std::copy_n(bytes.begin(), ceil_div(count * bits, 8), stream);
  }
  std::fill(stream, out.end(), 0);
}

// Up to a chunk of codes, from the start of an octet.
HWY_INLINE void unpack_chunk(const uint8_t* stream, int64_t count, BitLayout fields, Chunk& chunk) {
  const int bits = fields.bits;
  const int64_t octets = ceil_div(count, 8);
  const int64_t size = ceil_div(count * bits, 8);
  if (octets == 0) return;
  // The loop below works in whole vectors.
  hn::StoreU(hn::Zero(kOctets), kOctets, &chunk[octets - 1]);
  int64_t moved = 0;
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
    hn::StoreU(add_to_bytes(x, -fields.offset), kOctets, &chunk[i]);
  }
}

inline void unpack(const uint8_t* stream, int64_t size, BitLayout fields, int8_t* codes) {
  for (int64_t done = unpack_pairs(stream, size, fields, codes); done < size; done += kChunkCodes) {
    const int64_t count = std::min(kChunkCodes, size - done);
    Chunk chunk;
    unpack_chunk(stream + done / 8 * fields.bits, count, fields, chunk);
    std::memcpy(codes + done, chunk.data(), count);
  }
}

#if HWY_TARGET != HWY_SCALAR
/// What each 4-bit field stands for in a 16-bit type, as one table for each of its bytes.
class NibbleTable {
 public:
  static constexpr int64_t kFields = 16;
  static constexpr hn::Full128<uint16_t> kEight{};
  using Eight = hn::Vec<decltype(kEight)>;

  HWY_INLINE NibbleTable(Eight first, Eight last)
      : low_(hn::ConcatEven(kBytes, hn::BitCast(kBytes, last), hn::BitCast(kBytes, first))),
        high_(hn::ConcatOdd(kBytes, hn::BitCast(kBytes, last), hn::BitCast(kBytes, first))) {}

  /// Of kFields fields. Floats get the values as BF16, which is their upper half.
  template <typename T>
  HWY_INLINE void look_up(const uint8_t* stream, T* out) const {
    const auto pairs = hn::PromoteTo(kEight, hn::LoadU(hn::Full64<uint8_t>(), stream));
    const auto fields = hn::BitCast(
        kBytes, hn::And(hn::Or(pairs, hn::ShiftLeft<4>(pairs)), hn::Set(kEight, 0x0f0f)));
    const auto low = hn::TableLookupBytes(low_, fields);
    const auto high = hn::TableLookupBytes(high_, fields);
    put(hn::ZipLower(kEight, low, high), out);
    put(hn::ZipUpper(kEight, low, high), out + 8);
  }

 private:
  static HWY_INLINE void put(Eight values, uint16_t* out) { hn::StoreU(values, kEight, out); }
  static HWY_INLINE void put(Eight values, float* out) {
    constexpr hn::Full128<uint32_t> kWords;
    constexpr hn::Full128<float> kFour;
    hn::StoreU(hn::BitCast(kFour, hn::ZipLower(kWords, hn::Zero(kEight), values)), kFour, out);
    hn::StoreU(hn::BitCast(kFour, hn::ZipUpper(kWords, hn::Zero(kEight), values)), kFour, out + 4);
  }

  static constexpr hn::Full128<uint8_t> kBytes{};

  hn::Vec<decltype(kBytes)> low_;
  hn::Vec<decltype(kBytes)> high_;
};
#endif

// One vector of 4-bit fields, straight from the one or two words that hold them.
[[maybe_unused]] HWY_INLINE Ints load_nibbles(const uint8_t* stream) {
  constexpr auto kWords = kTag<uint32_t>;
  const auto word = [&](int64_t index) HWY_ATTR {
    uint32_t bits = 0;
    std::memcpy(&bits, stream + 4 * index, 4);
    return hn::Set(kWords, bits);
  };
  auto lanes = word(0);
  if constexpr (kLanes > 8) lanes = hn::IfThenElse(hn::FirstN(kWords, 8), lanes, word(1));
  alignas(64) static constexpr std::array<uint32_t, 16> kShifts = {0, 4, 8, 12, 16, 20, 24, 28,
                                                                   0, 4, 8, 12, 16, 20, 24, 28};
  const auto shifted = hn::Shr(lanes, hn::Load(kWords, kShifts.data()));
  return hn::And(hn::BitCast(kInts, shifted), splat_int(15));
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
