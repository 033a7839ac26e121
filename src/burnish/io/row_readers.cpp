#include "io/row_readers.h"

#include <algorithm>

#include "base/integers.h"

namespace burnish {

Checkpoint::Reader reading_by_rows(int64_t row_bytes, RowReader read_rows) {
  return [row_bytes, read_rows = std::move(read_rows)](const TensorStore& store, int64_t offset,
                                                       std::span<std::byte> bytes) {
    if (bytes.empty()) return;
    const int64_t first = offset / row_bytes;
    const int64_t skipped = offset % row_bytes;
    if (skipped == 0 && std::ssize(bytes) % row_bytes == 0) return read_rows(store, first, bytes);
    std::vector<std::byte> rows(ceil_div(skipped + std::ssize(bytes), row_bytes) * row_bytes);
    read_rows(store, first, rows);
    std::copy_n(rows.begin() + skipped, bytes.size(), bytes.begin());
  };
}

Checkpoint::Reader gathering_rows(const TensorInfo& source,
                                  std::function<int64_t(int64_t)> source_row) {
  const int64_t width = source.bytes() / source.shape[0];
  return reading_by_rows(
      width, [name = source.name, width, source_row = std::move(source_row)](
                 const TensorStore& store, int64_t first, std::span<std::byte> bytes) {
        for (int64_t i = 0; i < std::ssize(bytes) / width; ++i)
          store.read(name, source_row(first + i) * width, bytes.subspan(i * width, width));
      });
}

}  // namespace burnish
