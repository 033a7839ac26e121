#pragma once

#include <exception>

#include "backend/cuda/gpu.h"

namespace burnish::cuda {

/// One call of the back end. It brings the host's arguments to the GPU, keeps them there until its
/// kernels have been given, and at its end copies results back into the host's tensors.
class Call {
 public:
  explicit Call(Gpu& gpu) : gpu_(gpu) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() noexcept(false);

  [[nodiscard]] Gpu& gpu() const { return gpu_; }

  /// An argument on the GPU: one that is read, one that is overwritten, and one that is both.
  Tensor reading(const Tensor& x);
  Tensor writing(const Tensor& x);
  Tensor updating(const Tensor& x);

  /// The same for a kernel.
  Matrix in(const Tensor& x) { return view_of(reading(x)); }
  Matrix out(const Tensor& x) { return view_of(writing(x)); }
  Matrix both(const Tensor& x) { return view_of(updating(x)); }
  QuantParamsView in(const QuantParams& params);
  QuantParamsView out(const QuantParams& params);
  WeightView weight(const Weight& weight);
  /// Null for an empty list.
  template <typename T>
  const T* in(std::span<const T> list) {
    return static_cast<const T*>(send(std::as_bytes(list)));
  }

  /// Runs a kernel with a thread for each of its chunks, or with its teams.
  template <typename Arguments>
  void run(const Arguments& kernel) {
    if constexpr (requires { kernel.chunks; }) {
      run(kernel, ceil_div(kernel.chunks.count, kBlock));
    } else {
      run(kernel, kernel.teams.blocks());
    }
  }
  void run(const Kernel& kernel, int64_t blocks);

  /// For problems that have `weights`, with a column for each output.
  template <typename Problem>
  void run_each_output(const std::vector<Problem>& problems) {
    const int64_t blocks = ceil_div(problems[0].weights.columns, EachOutput<Problem>::kThreads);
    run(EachOutput<Problem>{in(std::span(problems)), Divisor(blocks)},
        blocks * std::ssize(problems));
  }

  /// Runs a kernel whose blocks each leave one result in the member `results`, and returns those.
  template <typename Arguments, typename T>
  std::vector<T> collect(Arguments kernel, T* Arguments::*results, int64_t blocks) {
    const Tensor bytes = gpu_.empty(DType::kU8, {blocks * int64_t{sizeof(T)}});
    kernel.*results = view_of(bytes).row<T>(0);
    run(kernel, blocks);
    const Tensor copy = bytes.host();
    return {copy.row<T>(0), copy.row<T>(0) + blocks};
  }

  /// Runs a kernel that has `totals`, and adds those up.
  template <typename Arguments>
  auto total(const Arguments& kernel) {
    constexpr int64_t kMaxBlocks = 2048;
    std::remove_pointer_t<decltype(kernel.totals)> sum{};
    const int64_t blocks = std::clamp<int64_t>(kernel.chunks.count / kBlock / 4, 1, kMaxBlocks);
    for (const auto& part : collect(kernel, &Arguments::totals, blocks)) sum += part;
    return sum;
  }

  /// Of a tensor on the GPU.
  static Matrix view_of(const Tensor& x);

 private:
  const void* send(std::span<const std::byte> bytes);

  Gpu& gpu_;
  std::vector<Tensor> held_;
  std::vector<std::pair<Tensor, Tensor>> results_;  // On the GPU, and where they belong.
  int exceptions_ = std::uncaught_exceptions();
};

/// For the elements of a matrix.
template <int N>
Chunks<N> chunks_of(const Tensor& x) {
  return {x.rows(), x.columns()};
}

}  // namespace burnish::cuda
