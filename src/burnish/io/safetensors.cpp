#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/json_extent.h"
#include "base/text.h"
#include "io/container.h"
#include "io/unsupported.h"

namespace burnish {
namespace {

// A file consists of the header's length in 8 bytes, the JSON header, and the tensors with no gaps.
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxBytes = int64_t{1} << 60;
constexpr size_t kMaxNameBytes = 1024;
constexpr size_t kMaxAxes = 64;

std::string read_json(const File& file) {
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

class Safetensors final : public Container {
 public:
  [[nodiscard]] std::string_view extension() const override { return ".safetensors"; }

  // The tensors must cover the rest of the file, with no gaps or overlaps.
  [[nodiscard]] Contents read_header(const File& file) const override {
    const std::string path = file.path();
    const std::string header = read_json(file);
    const int64_t data_start = kLengthBytes + std::ssize(header);
    if (const int64_t count = JsonExtent(header).most_keys; count > kMaxTensors) {
      throw InputError("{} lists {}; the limit is {}. Is it the right file?", path,
                       count_of(count, "name"), count_of(kMaxTensors, "tensor"));
    }
    Contents contents;
    for (const auto& [name, entry] : Json::parse(header, path + " (header)").members()) {
      if (name != "__metadata__") {
        contents.tensors[name] = parse_entry(name, entry, data_start);
      } else if (!entry.is_null()) {
        for (const auto& [key, value] : entry.members()) contents.metadata[key] = value.string();
      }
    }
    check_tiling(file, contents.tensors, data_start);
    return contents;
  }

  // The widest dtypes come first, which aligns every tensor although the format allows no padding.
  [[nodiscard]] Layout lay_out(std::vector<TensorInfo> tensors,
                               const Metadata& metadata) const override {
    std::ranges::stable_sort(tensors, std::greater(),
                             [](const TensorInfo& tensor) { return size_of(tensor.dtype); });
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
    const int64_t length = round_up(std::ssize(header), 8);
    header.resize(length, ' ');
    header.insert(0, reinterpret_cast<const char*>(&length), kLengthBytes);
    Layout layout{.header = std::move(header), .file_bytes = kLengthBytes + length};
    for (TensorInfo& tensor : tensors)
      layout.file_bytes +=
          layout.tensors.emplace_back(StoredTensor{std::move(tensor), layout.file_bytes}).bytes();
    return layout;
  }
};

}  // namespace

const Container& safetensors() {
  static const Safetensors kContainer;
  return kContainer;
}

}  // namespace burnish
