#include "model/layers/kv_cache.h"

#include <algorithm>

namespace burnish {

KvCache::Entry KvCache::extend(Backend& backend, const std::string& module, int64_t first,
                               const Entry& rows) {
  Entry& entry = entries_[module];
  const int64_t end = first + rows.keys.rows();
  for (const auto member : {&Entry::keys, &Entry::values}) {
    Tensor& stored = entry.*member;
    if (end > stored.rows()) {
      const int64_t capacity = std::min(std::max<int64_t>(2 * end, 512), max_length_);
      const Tensor larger = backend.empty(DType::kF32, {capacity, (rows.*member).columns()});
      if (first > 0) backend.copy(stored.slice_rows(0, first), larger.slice_rows(0, first));
      stored = larger;
    }
    backend.copy(rows.*member, stored.slice_rows(first, end));
  }
  return entry.rows({0, end});
}

}  // namespace burnish
