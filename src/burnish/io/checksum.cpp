#include "io/checksum.h"

namespace burnish {

TensorInfo balance_entry() { return {"balance", DType::kU64, {1}}; }

void write_balance(TensorFileWriter& writer) {
  const uint64_t balance = -sum_of(writer.written_ranges());
  writer.write(balance_entry().name, 0, std::as_bytes(std::span(&balance, 1)));
}

uint64_t sum_of(const std::vector<WrittenRange>& written_ranges) {
  uint64_t sum = 0;
  for (const WrittenRange& range : written_ranges) sum += range.sum;
  return sum;
}

bool sums_to(const File& file, uint64_t sum) {
  return is_intact(file, {{{0, file.size(), file.size(), sum}}});
}

}  // namespace burnish
