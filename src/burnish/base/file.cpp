#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace burnish {

void fail_on_path(std::string_view action, const fs::path& path, int code) {
  const bool bad_path = code == ENOENT || code == ENOTDIR || code == EISDIR || code == EACCES ||
                        code == EPERM || code == EROFS || code == ELOOP || code == ENAMETOOLONG ||
                        code == EEXIST;
  const std::string message = fmt::format("{}: cannot {}: {}.", path.string(), action,
                                          std::generic_category().message(code));
  if (bad_path) throw InputError("{}", message);
  throw MachineError("{}", message);
}

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_on_path((flags & O_CREAT) != 0 ? "create" : "open", path_, errno);
}

File File::open(const fs::path& path) {
  File file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe would otherwise wait for a writer.
  if (!fs::is_regular_file(path)) throw InputError("{} is not a regular file.", path.string());
  return file;
}

File File::create(const fs::path& path) { return {path, O_WRONLY | O_CREAT | O_EXCL}; }

File File::open_for_writing(const fs::path& path) { return {path, O_WRONLY}; }

File File::create_unlinked(const fs::path& folder) {
  std::string pattern = folder / ".spill-XXXXXX";
  const int descriptor = ::mkostemp(pattern.data(), O_CLOEXEC);
  if (descriptor < 0) fail_on_path("create", pattern, errno);
  ::unlink(pattern.c_str());
  return {descriptor, pattern};
}

File File::open_folder(const fs::path& path) { return {path, O_RDONLY | O_DIRECTORY}; }

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

int64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail_on_path("read", path_, errno);
  return status.st_size;
}

std::string File::stamp() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail_on_path("read", path_, errno);
  return fmt::format("{} {}.{} {}.{}", status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

void File::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on_path("read", path_, errno);
    if (count == 0) {
      throw InputError(
          "{} ends at byte {}, but it was longer when it was opened. Is it being rewritten?",
          path_.string(), offset);
    }
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void File::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on_path("write", path_, errno);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void File::reserve(int64_t bytes) const {
  // Not every file system supports this call. If the disk is full, `write` reports it.
  ::fallocate(descriptor_, 0, 0, bytes);
}

void File::start_sync(int64_t offset, int64_t bytes) const {
  ::sync_file_range(descriptor_, offset, bytes, SYNC_FILE_RANGE_WRITE);  // `sync` reports failures.
}

void File::sync() const {
  // EINVAL: some network file systems cannot sync a folder.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_on_path("write", path_, errno);
}

bool File::try_lock() const {
  // A file system without locks reports a different error, which is no reason to refuse the job.
  return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

std::string read_text(const fs::path& path, int64_t max_bytes) {
  const File file = File::open(path);
  const int64_t size = file.size();
  if (size > max_bytes) {
    throw InputError("{} has {}; the limit for such a file is {}.", path.string(), byte_size(size),
                     byte_size(max_bytes));
  }
  std::string text(size, '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

void write_text(const fs::path& path, std::string_view text) {
  const File file = File::create(path);
  file.write(0, std::as_bytes(std::span(text)));
  file.sync();
}

void copy_file_to(const fs::path& source, const fs::path& copy) {
  fs::create_directories(copy.parent_path());
  fs::copy_file(source, copy);
  const fs::perms allowed = fs::status(source).permissions() | static_cast<fs::perms>(0600);
  fs::permissions(
      copy, fs::status(copy.parent_path()).permissions() & allowed & static_cast<fs::perms>(0666));
  File::open(copy).sync();
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "burnish-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) fail_on_path("create", pattern, errno);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace burnish
