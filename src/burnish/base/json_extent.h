#pragma once

#include <cstdint>
#include <string_view>

namespace burnish {

/// How much a JSON text holds. A parsed value takes many times the bytes of its text, so limits are
/// checked on this first. For a text that is not JSON the figures mean little, and do no harm.
struct JsonExtent {
  /// The limit for any document. A header with the most tensors has about 8 million values.
  static constexpr int64_t kMaxValues = 1 << 24;

  /// In one pass, with no allocation. It stops at the first level past `Json::kMaxDepth`.
  explicit JsonExtent(std::string_view text);

  int depth = 0;
  int64_t values = 0;     // In all its lists and objects together.
  int64_t most_keys = 0;  // In one object.
};

}  // namespace burnish
