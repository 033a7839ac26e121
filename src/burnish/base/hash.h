#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace burnish {

/// An incremental xxHash for detecting changes. It is not cryptographic.
class Hash {
 public:
  /// The result depends on how the bytes are split between calls, as well as on the bytes.
  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }

  [[nodiscard]] uint64_t value() const { return value_; }
  [[nodiscard]] std::string text() const;

 private:
  uint64_t value_ = 0;
};

/// Returns what `bytes`, located at `offset` in a file, contribute to the sum of the file's 64-bit
/// words. A file can therefore be checksummed in pieces of any size, in any order, at memory speed.
uint64_t word_sum(int64_t offset, std::span<const std::byte> bytes);

}  // namespace burnish
