#pragma once

#include <fmt/format.h>

#include <utility>

#include "burnish/error.h"

namespace burnish {

/// Bad arguments or files. The message names the place, the values and the way out.
struct InputError : Error {
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : Error(Kind::kInput, fmt::format(format, std::forward<Args>(args)...)) {}
};

/// The disk, memory, device or network failed.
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

/// States an invariant, in every build type. A broken one is our bug: it throws std::logic_error.
#define BURNISH_ASSERT(condition) \
  ((condition) ? void() : ::burnish::fail_assertion(#condition, __FILE__, __LINE__))
