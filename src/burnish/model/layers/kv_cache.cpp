#include "model/layers/kv_cache.h"

#include <algorithm>

namespace burnish {

KvCache::Entry KvCache::extend(Backend& backend, const std::string& module, int64_t first,
                               const Entry& rows) {
  Entry& stored = entries_[module];
  return {extend(backend, stored.keys, first, rows.keys),
          extend(backend, stored.values, first, rows.values)};
}

Tensor KvCache::extend(Backend& backend, Tensor& stored, int64_t first, const Tensor& rows) const {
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

}  // namespace burnish
