#include "base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <array>
#include <cstring>
#include <numeric>

namespace burnish {

void Hash::add(std::span<const std::byte> bytes) {
  value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_);
}

std::string Hash::text() const { return fmt::format("{:016x}", value_); }

uint64_t word_sum(int64_t offset, std::span<const std::byte> bytes) {
  std::array<uint64_t, 8> sums{};
  size_t at = 0;
  const auto add_byte = [&] {
    sums[0] += std::to_integer<uint64_t>(bytes[at]) << (8 * ((offset + at) % 8));
    ++at;
  };
  while (at < bytes.size() && (offset + at) % 8 != 0) add_byte();
  for (; at + sizeof(sums) <= bytes.size(); at += sizeof(sums)) {
    std::array<uint64_t, 8> words{};
    std::memcpy(words.data(), &bytes[at], sizeof(words));
#pragma GCC unroll 8
    for (size_t i = 0; i < words.size(); ++i) sums[i] += words[i];
  }
  while (at < bytes.size()) add_byte();
  return std::reduce(sums.begin(), sums.end());
}

}  // namespace burnish
