#pragma once

#include <atomic>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "tensor/tensor.h"

namespace burnish {

struct TensorInfo {
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;

  [[nodiscard]] int64_t bytes() const { return element_count(shape) * size_of(dtype); }
};

inline int64_t bytes_of(const std::vector<TensorInfo>& tensors) {
  int64_t total = 0;
  for (const TensorInfo& tensor : tensors) total += tensor.bytes();
  return total;
}

/// A tensor, and where its bytes start in a file.
struct StoredTensor : TensorInfo {
  int64_t offset = 0;
};

using Metadata = std::map<std::string, std::string>;

/// Reads on demand and maps nothing, so memory follows what is asked for, and a file that shrinks
/// gives an error and not a signal. Thread-safe.
class SafetensorsReader {
 public:
  static constexpr int64_t kMaxTensors = 1'000'000;

  /// Checks that the header's tensors tile the rest of the file exactly. Throws InputError.
  explicit SafetensorsReader(const fs::path& path);

  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  /// Fills `bytes` from `offset` bytes into a tensor.
  void read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const;
  /// A whole tensor, on the heap. Throws InputError if there is none of that name.
  [[nodiscard]] Tensor read(const std::string& name) const;

 private:
  File file_;
  Metadata metadata_;
  std::map<std::string, StoredTensor> tensors_;
};

/// A range of a file, and what one writer has put there so far.
struct WrittenRange {
  int64_t begin = 0;
  int64_t size = 0;
  int64_t written = 0;
  uint64_t sum = 0;  // As `word_sum` takes it.
};

/// Reads a range of a file, and returns its `word_sum`.
uint64_t sum_of_words(const File& file, int64_t begin, int64_t size);
/// Whether each range that was written whole still has its sum.
bool is_intact(const File& file, std::span<const WrittenRange> tallies);

/// Writes the header first, from names and shapes alone. Tensors can then come in any order, each
/// straight to its place, so none has to wait in memory.
class SafetensorsWriter {
 public:
  /// One that `joins` writes tensors into a file that another has made with the same arguments.
  SafetensorsWriter(const fs::path& path, std::vector<TensorInfo> tensors, const Metadata& metadata,
                    bool joins = false);

  static int64_t file_bytes(std::vector<TensorInfo> tensors, const Metadata& metadata);

  [[nodiscard]] const File& file() const { return file_; }

  /// Writes the bytes that belong `offset` bytes into a tensor. Thread-safe.
  void write(const std::string& name, int64_t offset, std::span<const std::byte> bytes);
  /// Appends the bytes that this writer has given each tensor.
  void count_written(std::vector<int64_t>& counts) const;
  /// Of the header, and then of each tensor.
  [[nodiscard]] std::vector<WrittenRange> tallies() const;
  /// Takes over from the writer that had these. False if its file had another layout.
  [[nodiscard]] bool go_on_from(std::span<const WrittenRange> tallies);
  /// Syncs the file. Every tensor must be complete, by this writer's count or else by `counts`, of
  /// which it uses up its own.
  void finish(std::span<const int64_t>* counts = nullptr);

 private:
  struct Place {
    int64_t begin = 0;
    int64_t size = 0;
    std::atomic<int64_t> written = 0;
    std::atomic<uint64_t> sum = 0;
  };

  File file_;
  WrittenRange header_;
  std::map<std::string, Place> places_;
};

}  // namespace burnish
