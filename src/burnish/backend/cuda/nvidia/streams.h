#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "base/error.h"

namespace burnish::cuda {

/// Throws MachineError unless a CUDA runtime call succeeded.
inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw MachineError("The GPU failed: {} ({}). Try again, or use --device cpu.",
                     cudaGetErrorString(status), cudaGetErrorName(status));
}

/// Owns a non-blocking CUDA stream.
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

/// A CUDA event that is recorded on a stream when it is constructed.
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
  /// Makes all work submitted to `stream` from now on wait for this event.
  void precede(const Stream& stream) const {
    check(cudaStreamWaitEvent(stream.get(), event_.get()));
  }

 private:
  std::shared_ptr<CUevent_st> event_;
};

}  // namespace burnish::cuda
