#include "io/tensor_file.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "base/threads.h"

namespace burnish {

void TensorFileReader::read(const std::string& name, int64_t offset,
                            std::span<std::byte> bytes) const {
  const StoredTensor& tensor = tensors().at(name);
  BURNISH_ASSERT(offset >= 0 && offset + std::ssize(bytes) <= tensor.bytes());
  file_.read(tensor.offset + offset, bytes);
}

Tensor TensorFileReader::read(const std::string& name) const {
  const auto found = tensors().find(name);
  if (found == tensors().end()) throw InputError("{} has no `{}`.", file_.path().string(), name);
  Tensor tensor(found->second.dtype, found->second.shape);
  read(name, 0, tensor.bytes());
  return tensor;
}

uint64_t sum_of_words(const File& file, int64_t begin, int64_t size) {
  constexpr int64_t kPiece = 1 << 19;
  std::atomic<uint64_t> sum = 0;
  for_each_in_order(ceil_div(size, kPiece), [&](int64_t piece) {
    const Tensor buffer(DType::kU8, {std::min(kPiece, size - piece * kPiece)});
    file.read(begin + piece * kPiece, buffer.bytes());
    sum += word_sum(begin + piece * kPiece, buffer.bytes());
  });
  return sum;
}

bool is_intact(const File& file, std::span<const WrittenRange> written_ranges) {
  const int64_t file_size = file.size();
  // This bounds the work: overlapping ranges could otherwise reread the file any number of times.
  int64_t unclaimed = file_size;
  return std::all_of(written_ranges.begin(), written_ranges.end(), [&](const WrittenRange& range) {
    if (range.written != range.size) return true;
    if (range.begin < 0 || range.size < 0 || range.size > file_size - range.begin) return false;
    unclaimed -= range.size;
    if (unclaimed < 0) return false;
    return sum_of_words(file, range.begin, range.size) == range.sum;
  });
}

TensorFileWriter::TensorFileWriter(const fs::path& path, std::vector<TensorInfo> tensors,
                                   const Metadata& metadata, bool joins, const Container& container)
    : file_(joins ? File::open_for_writing(path) : File::create(path)) {
  const Container::Layout layout = container.lay_out(std::move(tensors), metadata);
  const std::span<const std::byte> header = std::as_bytes(std::span(layout.header));
  header_.size = std::ssize(header);
  for (const StoredTensor& tensor : layout.tensors) {
    ranges_[tensor.name].begin = tensor.offset;
    ranges_[tensor.name].size = tensor.bytes();
  }
  BURNISH_ASSERT(ranges_.size() == layout.tensors.size());
  if (joins) return;
  file_.write(0, header);
  file_.reserve(layout.file_bytes);
  header_.written = header_.size;
  header_.sum = word_sum(0, header);
}

void TensorFileWriter::write(const std::string& name, int64_t offset,
                             std::span<const std::byte> bytes) {
  constexpr int64_t kSyncStride = 8 << 20;
  TensorRange& range = ranges_.at(name);
  BURNISH_ASSERT(offset >= 0 && offset + std::ssize(bytes) <= range.size);
  file_.write(range.begin + offset, bytes);
  range.sum += word_sum(range.begin + offset, bytes);
  const int64_t written = range.written += std::ssize(bytes);
  // A tensor's parts arrive nearly in order, so data that is a full stride behind can be flushed.
  const int64_t strides = written / kSyncStride;
  if (strides > 1 && strides != (written - std::ssize(bytes)) / kSyncStride) {
    file_.start_sync(range.begin, (strides - 1) * kSyncStride);
  }
  if (written == range.size && range.size >= kSyncStride / 16) {
    file_.start_sync(range.begin, range.size);
  }
}

std::vector<WrittenRange> TensorFileWriter::written_ranges() const {
  std::vector<WrittenRange> result = {header_};
  for (const auto& [name, range] : ranges_)
    result.push_back({range.begin, range.size, range.written, range.sum});
  return result;
}

bool TensorFileWriter::resume_from(std::span<const WrittenRange> written_ranges) {
  if (written_ranges.size() != ranges_.size() + 1 || written_ranges[0].size != header_.size)
    return false;
  header_ = written_ranges[0];
  for (auto& [name, range] : ranges_) {
    written_ranges = written_ranges.subspan(1);
    if (written_ranges[0].begin != range.begin || written_ranges[0].size != range.size)
      return false;
    range.written = written_ranges[0].written;
    range.sum = written_ranges[0].sum;
  }
  return true;
}

void TensorFileWriter::count_written(std::vector<int64_t>& counts) const {
  for (const auto& [name, range] : ranges_) counts.push_back(range.written);
}

void TensorFileWriter::finish(std::span<const int64_t>* counts) {
  for (const auto& [name, range] : ranges_) {
    const int64_t written =
        counts != nullptr ? std::exchange(*counts, counts->subspan(1))[0] : range.written.load();
    BURNISH_ASSERT(written == range.size);
  }
  file_.sync();
}

}  // namespace burnish
