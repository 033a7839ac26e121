#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace burnish {

/// A fingerprint of some bytes, to notice a change by. It is no defence against forgery.
class Hash {
 public:
  /// Where the pieces end counts too.
  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }

  [[nodiscard]] uint64_t value() const { return value_; }
  [[nodiscard]] std::string text() const;

 private:
  uint64_t value_ = 0;
};

/// What these bytes, at that offset in a file, add to the sum of its 64-bit words. So the parts of
/// a file can be summed in any order, however it is cut, and at the speed of memory.
uint64_t word_sum(int64_t offset, std::span<const std::byte> bytes);

}  // namespace burnish
