// A library to preload, which makes one call to the file system go wrong. BURNISH_FAULT is
// "ACTION KIND N", for the Nth call of that kind:
//
//   fail   It returns an error, as on a full disk.
//   kill   The process is killed before it.
//   after  The process is killed after it.
//
// The kinds are write, sync, rename, and commit, which is the renaming of a job's state. With the
// last, reading seems so slow that a job always has time to commit. With "leave bytes N", every
// disk seems to have that many free. With BURNISH_NO_LINKS, none has hard links.

#include <dlfcn.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string_view>

namespace {

struct Fault {
  Fault() {
    const char* text = std::getenv("BURNISH_FAULT");
    if (text != nullptr) std::sscanf(text, "%15s %15s %d", action.data(), kind.data(), &target);
  }

  std::array<char, 16> action{};
  std::array<char, 16> kind{};
  int target = 0;
  std::atomic<int> calls = 0;
};

// Each thread has its own clock, so that one rank's reading does not lengthen another's commit.
thread_local int added_seconds = 0;

Fault& fault() {
  static Fault instance;
  return instance;
}

template <typename Function>
Function* next(Function* /*like*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

template <typename Call>
auto guarded(std::string_view kind, Call call) -> decltype(call()) {
  if (kind != fault().kind.data() || ++fault().calls != fault().target) return call();
  std::fputs("[the fault]\n", stderr);
  const std::string_view action = fault().action.data();
  if (action == "after") call();
  if (action != "fail") std::raise(SIGKILL);
  errno = kind == "sync" ? EIO : ENOSPC;
  return -1;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  return guarded("write", [&] { return next(pwrite, "pwrite")(file, bytes, count, offset); });
}

ssize_t sendfile(int to, int from, off_t* offset, size_t count) noexcept {
  return guarded("write", [&] { return next(sendfile, "sendfile")(to, from, offset, count); });
}

int fsync(int file) {
  return guarded("sync", [&] { return next(fsync, "fsync")(file); });
}

int rename(const char* from, const char* to) noexcept {
  const auto call = [&] { return next(rename, "rename")(from, to); };
  const bool commits = std::string_view(to).find("/state-") != std::string_view::npos;
  return guarded("rename", [&] { return commits ? guarded("commit", call) : call(); });
}

ssize_t pread(int file, void* bytes, size_t count, off_t offset) {
  if (std::string_view(fault().kind.data()) == "commit") ++added_seconds;
  return next(pread, "pread")(file, bytes, count, offset);
}

int link(const char* from, const char* to) noexcept {
  if (std::getenv("BURNISH_NO_LINKS") == nullptr) return next(link, "link")(from, to);
  errno = EPERM;
  return -1;
}

int statvfs(const char* path, struct statvfs* disk) noexcept {
  const int result = next(::statvfs, "statvfs")(path, disk);
  if (std::string_view(fault().kind.data()) == "bytes")
    disk->f_bavail = fault().target / disk->f_frsize;
  return result;
}

int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const int result = next(clock_gettime, "clock_gettime")(clock, time);
  if (clock == CLOCK_MONOTONIC) time->tv_sec += added_seconds;
  return result;
}
}
#pragma GCC visibility pop
