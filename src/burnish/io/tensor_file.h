#pragma once

#include <atomic>

#include "io/container.h"

namespace burnish {

/// Reads a file of tensors on demand, without mmap. Memory use therefore depends only on what is
/// read, and a file that shrinks causes an error and not SIGBUS. Thread-safe.
class TensorFileReader {
 public:
  /// Reads the header, and throws InputError if it is invalid.
  explicit TensorFileReader(const fs::path& path, const Container& container = safetensors())
      : file_(File::open(path)), contents_(container.read_header(file_)) {}

  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] const Metadata& metadata() const { return contents_.metadata; }
  [[nodiscard]] const std::map<std::string, StoredTensor>& tensors() const {
    return contents_.tensors;
  }

  /// Fills `bytes` with the data that starts `offset` bytes into a tensor.
  void read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const;
  /// Reads a whole tensor into host memory. Throws InputError if the file has no tensor of this
  /// name.
  [[nodiscard]] Tensor read(const std::string& name) const;

 private:
  File file_;
  Container::Contents contents_;
};

/// A byte range of a file, with the size and checksum of what one writer has written to it so far.
struct WrittenRange {
  int64_t begin = 0;
  int64_t size = 0;
  int64_t written = 0;
  uint64_t sum = 0;  // The `word_sum` of the written bytes.
};

/// Reads a range of a file, and returns its `word_sum`.
uint64_t sum_of_words(const File& file, int64_t begin, int64_t size);
/// Whether every completely written range of the file still matches its checksum.
bool is_intact(const File& file, std::span<const WrittenRange> written_ranges);

/// Writes a file of tensors. The header comes first, and needs only names, dtypes and shapes.
/// Tensors can then be written in any order, straight to their offsets, so none waits in memory.
class TensorFileWriter {
 public:
  /// With `joins`, the writer opens a file that another writer has created with the same arguments.
  TensorFileWriter(const fs::path& path, std::vector<TensorInfo> tensors, const Metadata& metadata,
                   bool joins = false, const Container& container = safetensors());

  [[nodiscard]] const File& file() const { return file_; }

  /// Writes `bytes`, starting `offset` bytes into a tensor. Thread-safe.
  void write(const std::string& name, int64_t offset, std::span<const std::byte> bytes);
  /// Appends to `counts` the number of bytes that this writer has written to each tensor.
  void count_written(std::vector<int64_t>& counts) const;
  /// Returns the range of the header, followed by the range of each tensor.
  [[nodiscard]] std::vector<WrittenRange> written_ranges() const;
  /// Resumes from the `written_ranges()` of an interrupted writer. Returns false if that writer's
  /// file had a different layout.
  [[nodiscard]] bool resume_from(std::span<const WrittenRange> written_ranges);
  /// Syncs the file, and asserts that every tensor is complete. If `counts` is given, it replaces
  /// this writer's own byte counts, and is advanced by one entry for each tensor.
  void finish(std::span<const int64_t>* counts = nullptr);

 private:
  struct TensorRange {
    int64_t begin = 0;
    int64_t size = 0;
    std::atomic<int64_t> written = 0;
    std::atomic<uint64_t> sum = 0;
  };

  File file_;
  WrittenRange header_;
  std::map<std::string, TensorRange> ranges_;
};

}  // namespace burnish
