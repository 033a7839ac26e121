#include "model/layers/kv_cache.h"

#include <algorithm>

namespace burnish {

Tensor KvCache::append(Backend& backend, Tensor& stored, int64_t first, const Tensor& rows) const {
  if (!rows.defined()) return first > 0 ? stored.slice_rows(0, first) : Tensor();
  const int64_t end = first + rows.rows();
  if (end > stored.rows()) {
    const int64_t capacity = std::min(std::max<int64_t>(2 * end, 512), max_length_);
    const Tensor larger = backend.empty(DType::kF32, {capacity, rows.columns()});
    if (first > 0) backend.copy(stored.slice_rows(0, first), larger.slice_rows(0, first));
    stored = larger;
  }
  backend.copy(rows, stored.slice_rows(first, end));
  return stored.slice_rows(0, end);
}

KvCache::Entry KvCache::extend(Backend& backend, const std::string& module, int64_t first,
                               const Entry& rows) {
  Entry& entry = entries_[module];
  return {append(backend, entry.keys, first, rows.keys),
          append(backend, entry.values, first, rows.values)};
}

Tensor KvCache::extend(Backend& backend, const std::string& module, int64_t first,
                       const Tensor& keys) {
  return append(backend, entries_[module].keys, first, keys);
}

}  // namespace burnish
