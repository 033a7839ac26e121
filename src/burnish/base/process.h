#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

/// A program that answers each line on its standard input with one on its standard output.
/// It is started without a shell, shares our standard error, and is stopped with this object.
/// Its input ends when this process does, however that comes about.
class ChildProcess {
 public:
  /// A `program` without a slash is looked up in PATH. Throws std::system_error.
  explicit ChildProcess(std::string program, std::vector<std::string> arguments = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  /// Sends a line and returns the answer, or nothing if the program ended first.
  std::optional<std::string> exchange(const std::string& line);

 private:
  pid_t id_ = 0;
  int socket_ = -1;
};

/// The most memory that this process has had resident, in bytes.
int64_t peak_memory();

/// The memory that this process could still take, within its container's limit, in bytes.
int64_t available_memory();
/// What it could still map under `ulimit`, which also counts pages that are never touched.
int64_t available_addresses();

}  // namespace burnish
