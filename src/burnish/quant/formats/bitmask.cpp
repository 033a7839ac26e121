#include "quant/formats/bitmask.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/threads.h"

namespace burnish {
namespace {

enum Index { kValues, kMask, kShape, kOffsets };

constexpr std::string_view kMarker = ".compressed";

// A group of four with fewer than two non-zeros is padded with the zeros that PyTorch's topk picks.
constexpr NibbleMap kPadded{0xfedcba9c765c3a5c};

// compressed-tensors ranks FP8 values as int8, where -0 comes last. So -0 pads a group of four only
// if no +0 is available.
void prefer_positive_zeros(const uint8_t* row, int64_t columns, uint8_t* bitmask) {
  constexpr uint8_t kNegativeZero = 0x80;
  for (int64_t first = 0; first < columns; first += 4) {
    const auto marked = static_cast<unsigned>(bitmask[first / 8] >> first % 8) % 16;
    const uint8_t* four = row + first;
    if (four[std::countr_zero(marked)] != kNegativeZero &&
        four[std::bit_width(marked) - 1] != kNegativeZero) {
      continue;
    }
    const auto rank = [&](int i) { return std::tuple(four[i] % 128 != 0, four[i] == 0, i); };
    std::array order = {0, 1, 2, 3};
    std::ranges::sort(order, std::greater(), rank);
    bitmask[first / 8] ^= (marked ^ (1U << order[0] | 1U << order[1])) << first % 8;
  }
}

std::string name_of_part(const std::string& stem, const char* suffix) {
  return stem + (stem.empty() ? "" : ".") + suffix;
}

Tensor integers(std::span<const int64_t> values) {
  Tensor tensor(DType::kI64, {std::ssize(values)});
  std::copy(values.begin(), values.end(), tensor.row<int64_t>(0));
  return tensor;
}

Shape read_shape(const TensorStore& store, const std::string& name) {
  const TensorInfo& info = store.at(name);
  const int64_t axes = element_count(info.shape);
  Shape shape;
  if (info.dtype == DType::kI64 && (axes == 1 || axes == 2)) {
    const Tensor stored = store.read(name);
    shape.assign(stored.row<int64_t>(0), stored.row<int64_t>(0) + axes);
  }
  const auto unusable = [](int64_t length) { return length < 1 || length > 1 << 24; };
  if (!shape.empty() && std::none_of(shape.begin(), shape.end(), unusable)) return shape;
  throw InputError("{} does not hold the shape of a matrix. It is damaged.", store.place_of(name));
}

// Counts the set bits of a row. Returns nothing if a bit beyond the last column is set.
std::optional<int64_t> count_bits(const uint8_t* row, int64_t columns) {
  const int64_t bytes = ceil_div(columns, 8);
  if (row[bytes - 1] >> ((columns - 1) % 8 + 1) != 0) return std::nullopt;
  int64_t count = 0;
  int64_t i = 0;
  for (uint64_t word = 0; i + 8 <= bytes; i += 8) {
    std::memcpy(&word, row + i, sizeof(word));
    count += std::popcount(word);
  }
  for (; i < bytes; ++i) count += std::popcount(row[i]);
  return count;
}

// Returns the offset into the stored values of each row from `begin` to `end`, inclusive.
std::vector<int64_t> read_starts(const TensorStore& store, const SparseTensor& tensor,
                                 int64_t begin, int64_t end) {
  std::vector<int64_t> starts(end - begin + 1, tensor.count);
  const int64_t listed = std::min(end + 1, tensor.rows()) - begin;
  if (tensor.format->two_of_four) {
    for (int64_t i = 0; i < listed; ++i) starts[i] = (begin + i) * tensor.columns() / 2;
  } else {
    store.read(tensor.layout()[kOffsets].name, begin * size_of(DType::kI64),
               std::as_writable_bytes(std::span(starts).first(listed)));
  }
  return starts;
}

// Reads any byte range of the dense tensor, by expanding the rows that cover it.
void read_expanded(Backend& backend, const TensorStore& store, const SparseTensor& tensor,
                   int64_t offset, std::span<std::byte> bytes) {
  const int64_t row_bytes = tensor.columns() * size_of(tensor.dense.dtype);
  const int64_t begin = offset / row_bytes;
  const int64_t end = ceil_div(offset + std::ssize(bytes), row_bytes);
  const Tensor rows = backend.empty(tensor.dense.dtype, {end - begin, tensor.columns()});
  load_sparse_rows(backend, store, tensor, begin, rows);
  std::memcpy(bytes.data(), rows.row<std::byte>(0) + offset % row_bytes, bytes.size());
}

}  // namespace

std::vector<TensorInfo> SparseTensor::layout() const {
  const bool paired = format->two_of_four;
  const int64_t axes = std::ssize(dense.shape);
  std::vector<TensorInfo> parts = {
      {name_of_part(stem, "compressed"), dense.dtype,
       paired ? Shape{rows(), columns() / 2} : Shape{count}},
      {name_of_part(stem, "bitmask"), DType::kU8, {rows(), ceil_div(columns(), 8)}},
      {name_of_part(stem, "shape"), DType::kI64, paired ? Shape{axes, 1} : Shape{axes}}};
  if (!paired) parts.push_back({name_of_part(stem, "row_offsets"), DType::kI64, {rows()}});
  return parts;
}

std::optional<ops::IndexedBitmask> mark_rows(Backend& backend, const BitmaskFormat& format,
                                             const Tensor& rows) {
  if (!format.two_of_four) return ops::mark_nonzeros(backend, rows);
  if (rows.columns() % 4 != 0) return std::nullopt;
  // Every group of four has at least two marks, so the total shows whether any group has more.
  ops::IndexedBitmask marks = ops::mark_nonzeros(backend, rows, kPadded);
  if (2 * marks.count() != rows.rows() * rows.columns()) return std::nullopt;
  if (rows.dtype() != DType::kF8E4M3) return marks;
  const Tensor values = rows.host();
  marks.bitmask = marks.bitmask.host();
  parallel_for(rows.rows(), grain_for(rows.columns()), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      prefer_positive_zeros(values.row<uint8_t>(i), rows.columns(), marks.bitmask.row<uint8_t>(i));
  });
  return marks;
}

void store_sparse_rows(Backend& backend, const SparseTensor& tensor, int64_t begin, int64_t start,
                       const Tensor& rows, const ops::IndexedBitmask& marks,
                       const TensorSink& sink) {
  const std::vector<TensorInfo> parts = tensor.layout();
  sink(parts[kValues].name, start * size_of(rows.dtype()), ops::compact(backend, rows, marks));
  sink(parts[kMask].name, begin * marks.bitmask.row_bytes(), marks.bitmask);
  if (begin == 0) sink(parts[kShape].name, 0, integers(tensor.dense.shape));
  if (tensor.format->two_of_four) return;
  std::vector<int64_t> offsets(marks.starts.begin(), marks.starts.end() - 1);
  for (int64_t& offset : offsets) offset += start;
  sink(parts[kOffsets].name, begin * size_of(DType::kI64), integers(offsets));
}

SparseTensor describe_sparse(const TensorStore& store, const std::string& stem,
                             const BitmaskFormat& format) {
  const TensorInfo& values = store.at(name_of_part(stem, "compressed"));
  // The first compressed-tensors releases kept the tensor's full name as the stem, and also stored
  // vectors in this format.
  const bool whole = stem.ends_with(".weight") || stem.ends_with(".bias");
  SparseTensor tensor{&format,
                      stem,
                      {whole ? stem : name_of_part(stem, "weight"), values.dtype,
                       read_shape(store, name_of_part(stem, "shape"))},
                      element_count(values.shape)};
  if (size_of(values.dtype) > 4 || (format.two_of_four && tensor.columns() % 4 != 0)) {
    throw InputError("{} encodes a tensor of {} {}, which {} cannot store. The model is damaged.",
                     store.place_of(values.name), name_of(values.dtype),
                     to_string(tensor.dense.shape), format.name);
  }
  for (const TensorInfo& part : tensor.layout()) {
    const TensorInfo& found = store.at(part.name);
    if (found.dtype != part.dtype || found.bytes() != part.bytes()) store.require(part);
  }
  return tensor;
}

void load_sparse_rows(Backend& backend, const TensorStore& store, const SparseTensor& tensor,
                      int64_t begin, const Tensor& out) {
  const std::vector<TensorInfo> parts = tensor.layout();
  const int64_t width = parts[kMask].shape[1];
  const Tensor bitmask =
      store.fetch_raw(backend, parts[kMask].name, begin * width, {out.rows(), width});
  std::vector<int64_t> starts = read_starts(store, tensor, begin, begin + out.rows());
  for (int64_t i = 0; i < out.rows(); ++i) {
    if (starts[i] >= 0 && starts[i] <= starts[i + 1] && starts[i + 1] <= tensor.count &&
        count_bits(bitmask.row<uint8_t>(i), out.columns()) == starts[i + 1] - starts[i]) {
      continue;
    }
    throw InputError(
        "{} does not mark the values that are stored for row {}. The model is damaged; download or "
        "export it again.",
        store.place_of(parts[kMask].name), begin + i);
  }
  const int64_t first = starts[0];
  for (int64_t& start : starts) start -= first;
  const Tensor values =
      store.fetch_raw(backend, parts[kValues].name, first * size_of(out.dtype()), {starts.back()});
  backend.sparse().expand(values, bitmask, starts, out);
}

bool is_stored_sparse(const TensorStore& store, const std::string& stem) {
  return store.find(name_of_part(stem, "bitmask")) != nullptr;
}

int64_t expand_sparse_tensors(Checkpoint& checkpoint, const BitmaskFormat* format) {
  std::shared_ptr<Backend> backend;
  int64_t count = 0;
  for (const TensorInfo& values : checkpoint.tensors()) {
    if (!values.name.ends_with(kMarker)) continue;
    const std::string stem = values.name.substr(0, values.name.size() - kMarker.size());
    if (!is_stored_sparse(checkpoint, stem)) continue;
    if (format == nullptr) {
      throw InputError(
          "{} is stored sparse, but the config names no sparse format. Check that the config "
          "belongs to these weights.",
          checkpoint.place_of(values.name));
    }
    const SparseTensor tensor = describe_sparse(checkpoint, stem, *format);
    if (checkpoint.find(tensor.dense.name) != nullptr) {
      throw InputError("{} is stored both dense and sparse. Export the model again.",
                       checkpoint.place_of(tensor.dense.name));
    }
    if (count++ == 0) backend = make_cpu_backend();
    checkpoint.substitute(
        tensor.dense, tensor.layout(),
        [backend, tensor](const TensorStore& store, int64_t offset, std::span<std::byte> bytes) {
          read_expanded(*backend, store, tensor, offset, bytes);
        });
  }
  return count;
}

}  // namespace burnish
