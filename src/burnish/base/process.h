#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace burnish {

/// A child process that answers each line on its standard input with a line on its standard output.
/// It starts without a shell, shares this process's standard error, and is stopped by the
/// destructor. Its input closes when this process ends, even after a crash or a kill.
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

/// Returns this process's peak resident memory, in bytes.
int64_t peak_memory();

/// Returns the bytes of memory that this process can still use, within its container's limit.
int64_t available_memory();
/// Returns the bytes of address space that this process can still map under `ulimit`. That limit
/// also counts pages that are never touched.
int64_t available_addresses();

}  // namespace burnish
