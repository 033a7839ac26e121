#pragma once

#include <optional>
#include <string>

#include "model/sample.h"

namespace burnish {

/// A dataset whose samples are tokenized only when they are requested.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  /// The number of samples. It is unknown for a stream, whose samples must be taken in order.
  [[nodiscard]] virtual std::optional<int64_t> count() const = 0;
  /// Whether the samples are continuous text, which is split into windows instead of truncated.
  [[nodiscard]] virtual bool is_continuous() const { return false; }
  /// Returns one sample, perhaps empty, for each of the ascending `indices`. A stream that ends
  /// returns fewer. Throws InputError with the location of a malformed sample.
  virtual Samples take(std::span<const int64_t> indices) = 0;
  /// Returns the location of a sample that has been taken, for messages.
  [[nodiscard]] virtual std::string place(int64_t index) const = 0;
};

}  // namespace burnish
