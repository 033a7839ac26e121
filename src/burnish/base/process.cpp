#include "base/process.h"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <system_error>

namespace burnish {
namespace {

// Reads a line such as "VmHWM:  1234 kB" or "anon 4096" from /proc or /sys, and returns bytes.
std::optional<int64_t> read_kernel_stat(const std::filesystem::path& path, std::string_view label) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label))
      return std::stoll(line.substr(label.size())) * (line.ends_with("kB") ? 1024 : 1);
  }
  return std::nullopt;
}

// Returns the least free memory of a cgroup and its ancestors. The page cache counts as free.
// Inside a container, the root folder may be the only one that exists.
int64_t cgroup_free_memory(const std::filesystem::path& root, std::filesystem::path group,
                           const char* limit_file, std::string_view used_label) {
  int64_t room = INT64_MAX;
  for (;; group = group.parent_path()) {
    const std::filesystem::path folder = root / group.relative_path();
    if (int64_t limit = 0; std::ifstream(folder / limit_file) >> limit)
      room =
          std::min(room, limit - read_kernel_stat(folder / "memory.stat", used_label).value_or(0));
    if (!group.has_relative_path()) return room;
  }
}

}  // namespace

ChildProcess::ChildProcess(std::string program, std::vector<std::string> arguments) {
  // A socket is used because writing to a dead child through a pipe would raise SIGPIPE.
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category());
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  std::vector<char*> words = {program.data()};
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  const int code = ::posix_spawnp(&id_, program.c_str(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);
  if (code != 0) {
    ::close(ends[0]);
    throw std::system_error(code, std::generic_category());
  }
  socket_ = ends[0];
}

ChildProcess::~ChildProcess() {
  // Unlike close, this works even if a fork has a copy of the socket.
  ::shutdown(socket_, SHUT_RDWR);
  ::close(socket_);
  ::kill(id_, SIGTERM);
  ::waitpid(id_, nullptr, 0);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the child.
std::optional<std::string> ChildProcess::exchange(const std::string& line) {
  const std::string request = line + '\n';
  for (std::string_view unsent = request; !unsent.empty();) {
    const ssize_t count = ::send(socket_, unsent.data(), unsent.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return std::nullopt;
    unsent.remove_prefix(count);
  }
  std::string answer;
  std::array<char, 4096> buffer{};
  while (!answer.ends_with('\n')) {
    const ssize_t count = ::recv(socket_, buffer.data(), buffer.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return std::nullopt;
    answer.append(buffer.data(), count);
  }
  return answer;
}

// getrusage is not used, because its peak starts from the peak of the parent process.
int64_t peak_memory() { return read_kernel_stat("/proc/self/status", "VmHWM:").value_or(0); }

int64_t available_memory() {
  int64_t available = read_kernel_stat("/proc/meminfo", "MemAvailable:").value_or(INT64_MAX);
  // Each line is "number:controllers:path". A cgroup v2 line lists no controllers.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::filesystem::path group = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.starts_with("0::"))
      available =
          std::min(available, cgroup_free_memory("/sys/fs/cgroup", group, "memory.max", "anon "));
    if (line.find(":memory:") != std::string::npos)
      available = std::min(available, cgroup_free_memory("/sys/fs/cgroup/memory", group,
                                                         "memory.limit_in_bytes", "total_rss "));
  }
  return available;
}

int64_t available_addresses() {
  int64_t available = INT64_MAX;
  for (const auto& [resource, label] :
       {std::pair{RLIMIT_AS, "VmSize:"}, {RLIMIT_DATA, "VmData:"}}) {
    if (rlimit limit{}; ::getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX)
      available = std::min(available, static_cast<int64_t>(limit.rlim_cur) -
                                          read_kernel_stat("/proc/self/status", label).value_or(0));
  }
  return available;
}

}  // namespace burnish
