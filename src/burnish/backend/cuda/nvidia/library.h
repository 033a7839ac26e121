#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "base/error.h"

namespace burnish::cuda {

/// An NVIDIA library that is loaded at run time, and stays loaded until the process ends. Throws
/// MachineError.
class Library {
 public:
  Library(const char* name, int version)
      : file_(fmt::format("lib{}.so.{}", name, version)),
        handle_(dlopen(file_.c_str(), RTLD_LAZY)) {
    if (handle_ == nullptr) reject();
  }

  template <typename Function>
  Function* find(const char* name) const {
    void* function = dlsym(handle_, name);
    if (function == nullptr) reject();
    return reinterpret_cast<Function*>(function);
  }

  void check(int status) const {
    if (status == 0) return;
    throw MachineError(
        "The GPU failed: {} returned status {}. It may be out of memory. Try again, or use "
        "--device cpu.",
        file_, status);
  }

 private:
  [[noreturn]] void reject() const {
    throw MachineError(
        "CUDA's {} cannot be loaded: {}. Install CUDA {}'s libraries and put their folder in "
        "LD_LIBRARY_PATH, or use --device cpu.",
        file_, dlerror(), CUDART_VERSION / 1000);
  }

  std::string file_;
  void* handle_;
};

/// Returns a library's table of functions, which is loaded on first use.
template <typename Functions>
const Functions& load() {
  static const Functions kFunctions;
  return kFunctions;
}

}  // namespace burnish::cuda
