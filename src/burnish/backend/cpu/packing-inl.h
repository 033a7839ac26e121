// Converts between codes, one to a byte, and the packed codes of a PackedWeight.

#if defined(BURNISH_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_PACKING_INL_H
#undef BURNISH_PACKING_INL_H
#else
#define BURNISH_PACKING_INL_H
#endif

#include <bit>
#include <cstring>
#include <span>

#include "backend/cpu/lanes-inl.h"
#include "tensor/weight.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

static_assert(std::endian::native == std::endian::little);

// Eight codes of b bits fill exactly b bytes, so codes are packed and unpacked in such octets, one
// to a 64-bit lane. Packing joins adjacent codes in three steps: into twos, fours and then eights.

constexpr hn::ScalableTag<uint64_t> kOctets;
constexpr int64_t kOctetLanes = hn::MaxLanes(kOctets);
constexpr int64_t kChunkCodes = 1024;
// The buffer has one spare vector, since an octet of under 8 bytes is moved as 8 bytes.
using Chunk = std::array<uint64_t, kChunkCodes / 8 + kOctetLanes>;

// Returns a mask of the low `bits` bits in every field of `field` bits.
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

// Codes of 4 and 8 bits have a faster path, in which each 16-bit lane holds two codes. `pack_pairs`
// and `unpack_pairs` return the number of codes done, which is a multiple of 8 and may leave a
// tail.

constexpr hn::ScalableTag<uint16_t> kPairs;
constexpr hn::Rebind<uint8_t, decltype(kPairs)> kPackedPairs;
constexpr int64_t kPairCodes = 2 * hn::MaxLanes(kPairs);

HWY_INLINE auto in_both_bytes(int value) {
  return hn::Set(kPairs, static_cast<uint16_t>((value & 0xff) * 0x101));
}

inline int64_t pack_pairs(const int8_t* codes, int64_t size, BitLayout layout,
                          uint8_t* packed_row) {
  if (layout.bits != 4 && layout.bits != 8) return 0;
  size -= size % std::max<int64_t>(kPairCodes, 8);
  // An offset is zero or the field's top bit, so adding it is the same as flipping that bit.
  const auto offsets = in_both_bytes(layout.offset);
  for (int64_t i = 0; i < size; i += kPairCodes) {
    auto x = hn::Xor(hn::LoadU(kPairs, reinterpret_cast<const uint16_t*>(codes + i)), offsets);
    if (layout.bits == 8) {
      hn::StoreU(x, kPairs, reinterpret_cast<uint16_t*>(packed_row + i));
    } else {
      x = hn::And(x, in_both_bytes(15));
      x = hn::Or(x, hn::ShiftRight<4>(x));
      hn::StoreU(hn::TruncateTo(kPackedPairs, x), kPackedPairs, packed_row + i / 2);
    }
  }
  return size;
}

inline int64_t unpack_pairs(const uint8_t* packed_row, int64_t size, BitLayout layout,
                            int8_t* codes) {
  if (layout.bits != 4 && layout.bits != 8) return 0;
  size -= size % std::max<int64_t>(kPairCodes, 8);
  for (int64_t i = 0; i < size; i += kPairCodes) {
    auto x = in_both_bytes(layout.offset);
    if (layout.bits == 8) {
      x = hn::Xor(hn::LoadU(kPairs, reinterpret_cast<const uint16_t*>(packed_row + i)), x);
    } else {
      x = hn::PromoteTo(kPairs, hn::LoadU(kPackedPairs, packed_row + i / 2));
      x = hn::And(hn::Or(x, hn::ShiftLeft<4>(x)), in_both_bytes(15));
      // This subtracts within each byte. Adding 128 first, and flipping it back, avoids any borrow.
      x = hn::Xor(hn::Add(x, in_both_bytes(128 - layout.offset)), in_both_bytes(128));
    }
    hn::StoreU(x, kPairs, reinterpret_cast<uint16_t*>(codes + i));
  }
  return size;
}

inline void pack(const int8_t* codes, int64_t size, BitLayout layout, std::span<uint8_t> out) {
  const auto [bits, offset] = layout;
  int64_t done = pack_pairs(codes, size, layout, out.data());
  auto packed_row = out.begin() + done / 8 * bits;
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
    packed_row = std::copy_n(bytes.begin(), ceil_div(count * bits, 8), packed_row);
  }
  std::fill(packed_row, out.end(), 0);
}

// Unpacks up to kChunkCodes codes, from the start of an octet.
HWY_INLINE void unpack_chunk(const uint8_t* packed_row, int64_t count, BitLayout layout,
                             Chunk& chunk) {
  const int bits = layout.bits;
  const int64_t octets = ceil_div(count, 8);
  const int64_t size = ceil_div(count * bits, 8);
  if (octets == 0) return;
  // The loop below works in whole vectors.
  hn::StoreU(hn::Zero(kOctets), kOctets, &chunk[octets - 1]);
  int64_t moved = 0;
  for (; moved * bits + 8 <= size; ++moved)
    std::memcpy(&chunk[moved], packed_row + moved * bits, 8);
  for (; moved < octets; ++moved) {
    chunk[moved] = 0;
    std::memcpy(&chunk[moved], packed_row + moved * bits, size - moved * bits);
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
    hn::StoreU(add_to_bytes(x, -layout.offset), kOctets, &chunk[i]);
  }
}

inline void unpack(const uint8_t* packed_row, int64_t size, BitLayout layout, int8_t* codes) {
  for (int64_t done = unpack_pairs(packed_row, size, layout, codes); done < size;
       done += kChunkCodes) {
    const int64_t count = std::min(kChunkCodes, size - done);
    Chunk chunk;
    unpack_chunk(packed_row + done / 8 * layout.bits, count, layout, chunk);
    std::memcpy(codes + done, chunk.data(), count);
  }
}

#if HWY_TARGET != HWY_SCALAR
/// Maps each 4-bit code to a 16-bit value, with one byte-shuffle table for each byte of the value.
class NibbleTable {
 public:
  static constexpr int64_t kFields = 16;
  static constexpr hn::Full128<uint16_t> kEight{};
  using Eight = hn::Vec<decltype(kEight)>;

  HWY_INLINE NibbleTable(Eight first, Eight last)
      : low_(hn::ConcatEven(kBytes, hn::BitCast(kBytes, last), hn::BitCast(kBytes, first))),
        high_(hn::ConcatOdd(kBytes, hn::BitCast(kBytes, last), hn::BitCast(kBytes, first))) {}

  /// Looks up kFields codes. If `out` is float, the values are BF16 and become its upper halves.
  template <typename T>
  HWY_INLINE void look_up(const uint8_t* packed_row, T* out) const {
    const auto pairs = hn::PromoteTo(kEight, hn::LoadU(hn::Full64<uint8_t>(), packed_row));
    const auto nibbles = hn::BitCast(
        kBytes, hn::And(hn::Or(pairs, hn::ShiftLeft<4>(pairs)), hn::Set(kEight, 0x0f0f)));
    const auto low = hn::TableLookupBytes(low_, nibbles);
    const auto high = hn::TableLookupBytes(high_, nibbles);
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

// Loads one vector of 4-bit fields, straight from the one or two words that hold them.
[[maybe_unused]] HWY_INLINE Ints load_nibbles(const uint8_t* packed_row) {
  constexpr auto kWords = kTag<uint32_t>;
  const auto word = [&](int64_t index) HWY_ATTR {
    uint32_t bits = 0;
    std::memcpy(&bits, packed_row + 4 * index, 4);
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
