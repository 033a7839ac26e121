#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace burnish {

namespace fs = std::filesystem;

/// An open file or folder. Reads and writes name their offset, so threads may share one.
/// A wrong path throws InputError; a failing disk throws MachineError.
class File {
 public:
  /// Opens a regular file for reading.
  static File open(const fs::path& path);
  /// Creates a file that must not exist yet.
  static File create(const fs::path& path);
  /// Opens one that exists, for writing.
  static File join(const fs::path& path);
  /// Creates one to write and read that has no name, and so is gone once closed.
  static File nameless(const fs::path& folder);
  static File open_folder(const fs::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const;

  /// Changes whenever the contents do, and also when the file is copied or touched.
  [[nodiscard]] std::string stamp() const;

  /// Fills all of `bytes`, or throws.
  void read(int64_t offset, std::span<std::byte> bytes) const;
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  /// Starts a written range on its way to the disk, so that `sync` has less to wait for.
  void start_sync(int64_t offset, int64_t bytes) const;
  /// Returns once the contents would survive a power cut.
  void sync() const;
  /// Sets the disk's blocks aside at once, which makes each write cheaper.
  void reserve(int64_t bytes) const;
  /// Takes an advisory lock until the file closes. False if someone else holds it.
  [[nodiscard]] bool try_lock() const;

 private:
  File(fs::path path, int flags);
  File(int descriptor, fs::path path) : path_(std::move(path)), descriptor_(descriptor) {}

  fs::path path_;
  int descriptor_;
};

/// Reads a whole file, refusing one of more than `max_bytes`.
std::string read_text(const fs::path& path, int64_t max_bytes);

/// Creates a file with these contents, and syncs it.
void write_text(const fs::path& path, std::string_view text);

/// Creates a copy of a file and the folders above it, and syncs it. The copy is as open as its
/// folder, but to nobody who could not read the source.
void copy_file_to(const fs::path& source, const fs::path& copy);

/// Throws for the failure to `action` `path`, as an input or a machine error by the `errno` code.
[[noreturn]] void fail_on_path(std::string_view action, const fs::path& path, int code);

/// A private folder under the system's temporary one, removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace burnish
