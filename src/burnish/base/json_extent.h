#pragma once

#include <cstdint>
#include <string_view>

namespace burnish {

/// The depth and size of a JSON text, measured without parsing it. A parsed value takes many times
/// the memory of its text, so limits are checked on these counts first. Invalid JSON gives
/// meaningless but harmless counts.
struct JsonExtent {
  /// The limit for any document. The largest allowed safetensors header has about 8 million values.
  static constexpr int64_t kMaxValues = 1 << 24;

  /// Scans the text once, without allocating. Stops at the first level beyond `Json::kMaxDepth`.
  explicit JsonExtent(std::string_view text);

  int depth = 0;
  int64_t values = 0;     // The number of values in all lists and objects together.
  int64_t most_keys = 0;  // The largest number of keys in one object.
};

}  // namespace burnish
