#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "base/error.h"

namespace burnish::cuda {

/// Throws MachineError unless a call of CUDA's runtime succeeded.
inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw MachineError("The GPU failed: {} ({}). Try again, or use --device cpu.",
                     cudaGetErrorString(status), cudaGetErrorName(status));
}

/// A queue of work that runs beside the others.
class Stream {
 public:
  Stream() { check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { cudaStreamDestroy(stream_); }

  [[nodiscard]] cudaStream_t get() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// The point at which a stream has done all that it had been given when this was made.
class Event {
 public:
  explicit Event(const Stream& stream) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    event_.reset(event, cudaEventDestroy);
    check(cudaEventRecord(event, stream.get()));
  }

  [[nodiscard]] bool passed() const { return cudaEventQuery(event_.get()) == cudaSuccess; }
  void wait() const { check(cudaEventSynchronize(event_.get())); }
  /// What `stream` is given from now on comes after this point.
  void precede(const Stream& stream) const {
    check(cudaStreamWaitEvent(stream.get(), event_.get()));
  }

 private:
  std::shared_ptr<CUevent_st> event_;
};

}  // namespace burnish::cuda
