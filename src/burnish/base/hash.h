#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace burnish {

/// A fingerprint of some bytes, to notice a change by. It is no defence against forgery.
class Hash {
 public:
  /// Where the pieces end counts too.
  void add(std::span<const std::byte> bytes);

  [[nodiscard]] std::string text() const;

 private:
  uint64_t value_ = 0;
};

}  // namespace burnish
