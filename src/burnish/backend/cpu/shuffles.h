#pragma once

#include <array>
#include <cstdint>

namespace burnish::cpu {

/// For each bitmask pattern over elements of `Width` bytes, the byte shuffles that compact the
/// selected elements and that expand them again. An index with its top bit set produces zero.
template <int Width>
struct Shuffles {
  static constexpr int kElements = Width == 4 ? 4 : 8;
  static constexpr int kBytes = kElements * Width;

  constexpr Shuffles() {
    for (int pattern = 0; pattern < 1 << kElements; ++pattern) {
      for (int byte = 0; byte < kBytes; ++byte) {
        const bool marked = (pattern >> byte / Width) % 2 == 1;
        spread[pattern][byte] = marked ? bytes[pattern] : 0x80;
        if (marked) gather[pattern][bytes[pattern]++] = byte;
      }
    }
  }

  /// Returns the pattern of the elements from `first`, which is a multiple of kElements.
  static constexpr int pattern_at(const uint8_t* bitmask, uint64_t first) {
    return (bitmask[first / 8] >> first % 8) & ((1 << kElements) - 1);
  }

  std::array<std::array<uint8_t, kBytes>, 1 << kElements> gather = {};
  std::array<std::array<uint8_t, kBytes>, 1 << kElements> spread = {};
  std::array<uint8_t, 1 << kElements> bytes = {};  // The size of the selected elements.
};

template <int Width>
inline constexpr Shuffles<Width> kShuffles;

}  // namespace burnish::cpu
