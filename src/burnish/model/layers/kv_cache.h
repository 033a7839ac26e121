#pragma once

#include <map>
#include <string>

#include "backend/backend.h"
#include "base/interval.h"

namespace burnish {

/// What the sublayers keep of one sequence while it is decoded, by their modules' names.
class KvCache {
 public:
  struct Entry {
    Tensor keys;
    Tensor values;

    [[nodiscard]] Entry rows(Interval own) const {
      return {keys.slice_rows(own.begin, own.end), values.slice_rows(own.begin, own.end)};
    }
  };
  /// What a recurrent sublayer keeps in place of keys and values.
  struct State {
    Tensor convolution;  // The last inputs of its causal convolution or its pooling.
    Tensor recurrent;
    std::vector<int32_t> ids;  // The last token ids, for n-gram embeddings.
  };

  /// The cache grows with the sequence, up to `max_length` positions.
  explicit KvCache(int64_t max_length) : max_length_(max_length) {}

  /// Stores keys and values at the positions from `first`, and returns all of them from position 0.
  Entry extend(Backend& backend, const std::string& module, int64_t first, const Entry& rows);
  /// Does the same for keys that have no values. `keys` may be undefined, and so may the result if
  /// it has no rows.
  Tensor extend(Backend& backend, const std::string& module, int64_t first, const Tensor& keys);
  /// Returns keys and values that do not grow, as in cross-attention. They start undefined.
  Entry& fixed(const std::string& module) { return entries_[module]; }
  State& state(const std::string& module) { return states_[module]; }

 private:
  Tensor append(Backend& backend, Tensor& stored, int64_t first, const Tensor& rows) const;

  std::map<std::string, Entry> entries_;
  std::map<std::string, State> states_;
  int64_t max_length_;
};

}  // namespace burnish
