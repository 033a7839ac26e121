#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace burnish {

namespace fs = std::filesystem;

/// An open file or folder. Reads and writes take an offset, so threads can share one File. A wrong
/// path throws InputError, and a failing disk throws MachineError.
class File {
 public:
  /// Opens a regular file for reading.
  static File open(const fs::path& path);
  /// Creates a file that must not exist yet.
  static File create(const fs::path& path);
  /// Opens an existing file for writing.
  static File open_for_writing(const fs::path& path);
  /// Creates an unlinked file in `folder` for reading and writing. It disappears when it is closed.
  static File create_unlinked(const fs::path& folder);
  static File open_folder(const fs::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const;

  /// Returns the size and timestamps as a string. The string changes whenever the contents do, and
  /// also when the file is copied or touched.
  [[nodiscard]] std::string stamp() const;

  /// Fills all of `bytes`, or throws.
  void read(int64_t offset, std::span<std::byte> bytes) const;
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  /// Starts flushing a written range to disk in the background, so that `sync` waits less.
  void start_sync(int64_t offset, int64_t bytes) const;
  /// Returns once the contents would survive a power cut.
  void sync() const;
  /// Preallocates the file's disk blocks, which makes each later write cheaper.
  void reserve(int64_t bytes) const;
  /// Takes an advisory lock until the file is closed. Returns false if the file is already locked.
  [[nodiscard]] bool try_lock() const;

 private:
  File(fs::path path, int flags);
  File(int descriptor, fs::path path) : path_(std::move(path)), descriptor_(descriptor) {}

  fs::path path_;
  int descriptor_;
};

/// Reads a whole file. Throws InputError if it is larger than `max_bytes`.
std::string read_text(const fs::path& path, int64_t max_bytes);

/// Creates a file with these contents, and syncs it.
void write_text(const fs::path& path, std::string_view text);

/// Copies a file, creates any missing parent folders, and syncs the copy. The copy gets the
/// permissions of its folder, but grants other users no more than the source does.
void copy_file_to(const fs::path& source, const fs::path& copy);

/// Throws "<path>: cannot <action>: <reason>." The errno value `code` gives the reason, and decides
/// between InputError and MachineError.
[[noreturn]] void fail_on_path(std::string_view action, const fs::path& path, int code);

/// A private folder inside the system's temporary folder. The destructor removes it.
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
