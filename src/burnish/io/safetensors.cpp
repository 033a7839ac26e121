#include "io/safetensors.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/json_extent.h"
#include "base/text.h"
#include "base/threads.h"
#include "io/unsupported.h"

namespace burnish {
namespace {

// A file consists of the header's length in 8 bytes, the JSON header, and the tensors with no gaps.
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kSyncStride = 8 << 20;
constexpr int64_t kMaxBytes = int64_t{1} << 60;
constexpr size_t kMaxNameBytes = 1024;
constexpr size_t kMaxAxes = 64;

std::string read_header(const File& file) {
  const std::string path = file.path();
  const int64_t size = file.size();
  if (size < kLengthBytes) {
    throw InputError("{} has {}, too few for a safetensors file. Download or copy it again.", path,
                     byte_size(size));
  }
  uint64_t length = 0;
  const std::span<std::byte> start = std::as_writable_bytes(std::span(&length, 1));
  file.read(0, start);
  if (std::string_view(reinterpret_cast<const char*>(start.data()), kLengthBytes) == "version ") {
    throw InputError("{} is a Git LFS pointer, not the weights. Run `git lfs pull`.", path);
  }
  if (length > static_cast<uint64_t>(std::min(size - kLengthBytes, Json::kMaxBytes))) {
    throw InputError(
        "{} claims a header of {} bytes, but has {} in all, and the limit is {}. It is truncated "
        "or not a safetensors file; download or copy it again.",
        path, length, size, byte_size(Json::kMaxBytes));
  }
  std::string header(length, '\0');
  file.read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

StoredTensor parse_entry(const std::string& name, const Json& entry, int64_t data_start) {
  if (name.size() > kMaxNameBytes) {
    throw InputError("{} is a name of {}; the limit is {}. Rename the tensor.", entry.place(),
                     count_of(std::ssize(name), "byte"), count_of(kMaxNameBytes, "byte"));
  }
  const std::optional<DType> dtype = parse_dtype(entry["dtype"].string());
  for (const char* narrow : {"F4", "F6_E2M3", "F6_E3M2"}) {
    if (!entry["dtype"].equals(narrow)) continue;
    throw UnsupportedFormat("{} is {}, which is unsupported by this version. {}",
                            entry["dtype"].place(), narrow, kUseUnquantized);
  }
  if (!dtype) entry["dtype"].reject("an element type such as BF16, F16 or F32");
  const Shape shape = entry["shape"].integers(0, kMaxBytes);
  if (shape.size() > kMaxAxes) entry["shape"].reject(fmt::format("at most {} axes", kMaxAxes));
  int64_t bound = size_of(*dtype);
  for (const int64_t size : shape) {
    if (size > kMaxBytes / bound) entry["shape"].reject("a shape that fits in a file");
    bound *= std::max<int64_t>(size, 1);
  }
  const std::vector<int64_t> offsets = entry["data_offsets"].integers(0, kMaxBytes);
  StoredTensor tensor{{name, *dtype, shape}};
  if (offsets.size() != 2 || offsets[1] - offsets[0] != tensor.bytes()) {
    entry["data_offsets"].reject(fmt::format("two offsets {} bytes apart, for {} {}",
                                             tensor.bytes(), name_of(*dtype), to_string(shape)));
  }
  tensor.offset = data_start + offsets[0];
  return tensor;
}

void check_tiling(const File& file, const std::map<std::string, StoredTensor>& tensors,
                  int64_t position) {
  std::vector<const StoredTensor*> in_order;
  in_order.reserve(tensors.size());
  for (const auto& entry : tensors) in_order.push_back(&entry.second);
  std::sort(in_order.begin(), in_order.end(), [](const auto* a, const auto* b) {
    return std::pair(a->offset, a->bytes()) < std::pair(b->offset, b->bytes());
  });
  const std::string path = file.path();
  const int64_t size = file.size();
  for (const StoredTensor* tensor : in_order) {
    if (tensor->offset != position) {
      throw InputError(
          "{}: `{}` starts at byte {}, but the preceding data ends at byte {}. The header is "
          "damaged; download or copy the file again.",
          path, tensor->name, tensor->offset, position);
    }
    position += tensor->bytes();
    if (position > size) {
      throw InputError(
          "{} is truncated: `{}` ends at byte {}, but the file has {}. Download or "
          "copy it again.",
          path, tensor->name, position, size);
    }
  }
  if (position != size) {
    throw InputError("{} has {} after its last tensor. Download or copy it again.", path,
                     byte_size(size - position));
  }
}

}  // namespace

SafetensorsReader::SafetensorsReader(const fs::path& path) : file_(File::open(path)) {
  const std::string header = read_header(file_);
  const int64_t data_start = kLengthBytes + std::ssize(header);
  if (const int64_t count = JsonExtent(header).most_keys; count > kMaxTensors) {
    throw InputError("{} lists {}; the limit is {}. Is it the right file?", path.string(),
                     count_of(count, "name"), count_of(kMaxTensors, "tensor"));
  }
  for (const auto& [name, entry] : Json::parse(header, path.string() + " (header)").members()) {
    if (name != "__metadata__") {
      tensors_[name] = parse_entry(name, entry, data_start);
    } else if (!entry.is_null()) {
      for (const auto& [key, value] : entry.members()) metadata_[key] = value.string();
    }
  }
  check_tiling(file_, tensors_, data_start);
}

void SafetensorsReader::read(const std::string& name, int64_t offset,
                             std::span<std::byte> bytes) const {
  const StoredTensor& tensor = tensors_.at(name);
  BURNISH_ASSERT(offset >= 0 && offset + std::ssize(bytes) <= tensor.bytes());
  file_.read(tensor.offset + offset, bytes);
}

Tensor SafetensorsReader::read(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw InputError("{} has no `{}`.", file_.path().string(), name);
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
  return std::all_of(written_ranges.begin(), written_ranges.end(), [&](const WrittenRange& tally) {
    if (tally.written != tally.size) return true;
    if (tally.begin < 0 || tally.size < 0 || tally.size > file_size - tally.begin) return false;
    unclaimed -= tally.size;
    if (unclaimed < 0) return false;
    return sum_of_words(file, tally.begin, tally.size) == tally.sum;
  });
}

namespace {

// Sorts `tensors` into file order and returns the header. The widest dtypes come first, which
// aligns every tensor although the format allows no padding.
std::string lay_out(std::vector<TensorInfo>& tensors, const Metadata& metadata) {
  std::stable_sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
    return size_of(a.dtype) > size_of(b.dtype);
  });
  Json::Members entries = {{"__metadata__", Json::object({metadata.begin(), metadata.end()})}};
  int64_t position = 0;
  for (const TensorInfo& tensor : tensors) {
    const int64_t end = position + tensor.bytes();
    entries.emplace_back(tensor.name,
                         Json::object({{"dtype", std::string(name_of(tensor.dtype))},
                                       {"shape", Json::array_of(tensor.shape)},
                                       {"data_offsets", Json::array({position, end})}}));
    position = end;
  }
  std::string header = Json::object(entries).dump();
  header.resize(round_up(std::ssize(header), 8), ' ');
  return header;
}

}  // namespace

int64_t SafetensorsWriter::file_bytes(std::vector<TensorInfo> tensors, const Metadata& metadata) {
  int64_t total = kLengthBytes + std::ssize(lay_out(tensors, metadata));
  for (const TensorInfo& tensor : tensors) total += tensor.bytes();
  return total;
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, std::vector<TensorInfo> tensors,
                                     const Metadata& metadata, bool joins)
    : file_(joins ? File::open_for_writing(path) : File::create(path)) {
  const std::string header = lay_out(tensors, metadata);
  const int64_t length = std::ssize(header);
  header_.size = kLengthBytes + length;
  int64_t position = header_.size;
  for (const TensorInfo& tensor : tensors) {
    ranges_[tensor.name].begin = position;
    ranges_[tensor.name].size = tensor.bytes();
    position += tensor.bytes();
  }
  BURNISH_ASSERT(ranges_.size() == tensors.size());
  if (joins) return;
  file_.write(0, std::as_bytes(std::span(&length, 1)));
  file_.write(kLengthBytes, std::as_bytes(std::span(header)));
  file_.reserve(position);
  header_.written = header_.size;
  header_.sum = length + word_sum(kLengthBytes, std::as_bytes(std::span(header)));
}

void SafetensorsWriter::write(const std::string& name, int64_t offset,
                              std::span<const std::byte> bytes) {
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

std::vector<WrittenRange> SafetensorsWriter::written_ranges() const {
  std::vector<WrittenRange> result = {header_};
  for (const auto& [name, range] : ranges_)
    result.push_back({range.begin, range.size, range.written, range.sum});
  return result;
}

bool SafetensorsWriter::resume_from(std::span<const WrittenRange> written_ranges) {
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

void SafetensorsWriter::count_written(std::vector<int64_t>& counts) const {
  for (const auto& [name, range] : ranges_) counts.push_back(range.written);
}

void SafetensorsWriter::finish(std::span<const int64_t>* counts) {
  for (const auto& [name, range] : ranges_) {
    const int64_t written =
        counts != nullptr ? std::exchange(*counts, counts->subspan(1))[0] : range.written.load();
    BURNISH_ASSERT(written == range.size);
  }
  file_.sync();
}

}  // namespace burnish
