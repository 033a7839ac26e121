#include "base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace burnish {

void Hash::add(std::span<const std::byte> bytes) {
  value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_);
}

std::string Hash::text() const { return fmt::format("{:016x}", value_); }

}  // namespace burnish
