#pragma once

#include <fmt/format.h>

#include <utility>

#include "burnish/error.h"

namespace burnish {

/// Reports bad arguments or files. The message says where, what was found and what to do.
struct InputError : Error {
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : Error(Kind::kInput, fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Reports a failure of the disk, the memory, a device or the network.
struct MachineError : Error {
  template <typename... Args>
  explicit MachineError(fmt::format_string<Args...> format, Args&&... args)
      : Error(Kind::kMachine, fmt::format(format, std::forward<Args>(args)...)) {}
};

[[noreturn]] void fail_assertion(const char* condition, const char* file, int line);

/// Throws InputError unless an option's value lies in [min, max].
inline void require_range(const char* option, int64_t value, int64_t min, int64_t max = 1 << 30) {
  if (value < min || value > max)
    throw InputError("{} is {}; expected a number from {} to {}.", option, value, min, max);
}

}  // namespace burnish

/// Checks an invariant, in every build type. A failure is a bug in Burnish, and throws
/// std::logic_error.
#define BURNISH_ASSERT(condition) \
  ((condition) ? void() : ::burnish::fail_assertion(#condition, __FILE__, __LINE__))
