#pragma once

#include <optional>
#include <string>

#include "model/sample.h"

namespace burnish {

/// A dataset whose rows become tokens only when they are asked for.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  /// Unknown for a stream, whose rows must be taken in order.
  [[nodiscard]] virtual std::optional<int64_t> count() const = 0;
  /// Whether the rows are running text, which is split into windows and not cut.
  [[nodiscard]] virtual bool is_continuous() const { return false; }
  /// One row, perhaps empty, for each of some rising indices. A stream that ends gives fewer.
  /// Throws InputError with the place of a row that is broken.
  virtual Samples take(std::span<const int64_t> indices) = 0;
  /// Of a row that has been taken, for messages.
  [[nodiscard]] virtual std::string place(int64_t index) const = 0;
};

}  // namespace burnish
