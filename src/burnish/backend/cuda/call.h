#pragma once

#include <exception>

#include "backend/cuda/gpu.h"

namespace burnish::cuda {

/// The scope of one back-end call. It uploads host arguments and keeps them alive until the kernels
/// have been launched. Its destructor copies results back into host tensors.
class Call {
 public:
  explicit Call(Gpu& gpu) : gpu_(gpu) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() noexcept(false);

  [[nodiscard]] Gpu& gpu() const { return gpu_; }

  /// These return an argument on the GPU that is read, overwritten, or both.
  Tensor reading(const Tensor& x);
  Tensor writing(const Tensor& x);
  Tensor updating(const Tensor& x);

  /// These do likewise, and return the plain view that a kernel takes.
  Matrix in(const Tensor& x) { return view_of(reading(x)); }
  Matrix out(const Tensor& x) { return view_of(writing(x)); }
  Matrix both(const Tensor& x) { return view_of(updating(x)); }
  QuantParamsView in(const QuantParams& params);
  QuantParamsView out(const QuantParams& params);
  WeightView weight(const Weight& weight);
  /// Uploads a list. Returns null if it is empty.
  template <typename T>
  const T* in(std::span<const T> list) {
    return static_cast<const T*>(send(std::as_bytes(list)));
  }

  /// Launches a kernel with one thread for each of its chunks, or with the threads of its teams.
  template <typename Arguments>
  void run(const Arguments& kernel) {
    if constexpr (requires { kernel.chunks; }) {
      run(kernel, ceil_div(kernel.chunks.count, kBlock));
    } else if constexpr (requires { kernel.tiling; }) {
      run(kernel, kernel.tiling.teams.blocks());
    } else {
      run(kernel, kernel.teams.blocks());
    }
  }
  void run(const Kernel& kernel, int64_t blocks);

  /// Launches one thread for each output channel of each problem, that is, each column of
  /// `weights`.
  template <typename Problem>
  void run_each_output(const std::vector<Problem>& problems) {
    const int64_t blocks = ceil_div(problems[0].weights.columns, EachOutput<Problem>::kThreads);
    run(EachOutput<Problem>{in(std::span(problems)), Divisor(blocks)},
        blocks * std::ssize(problems));
  }

  /// Launches a kernel whose blocks each write one entry of the member `results`, and returns the
  /// entries.
  template <typename Arguments, typename T>
  std::vector<T> collect(Arguments kernel, T* Arguments::*results, int64_t blocks) {
    const Tensor bytes = gpu_.empty(DType::kU8, {blocks * int64_t{sizeof(T)}});
    kernel.*results = view_of(bytes).row<T>(0);
    run(kernel, blocks);
    const Tensor copy = bytes.host();
    return {copy.row<T>(0), copy.row<T>(0) + blocks};
  }

  /// Launches a reduction kernel, and returns the sum of its blocks' `totals`.
  template <typename Arguments>
  auto total(const Arguments& kernel) {
    constexpr int64_t kMaxBlocks = 2048;
    std::remove_pointer_t<decltype(kernel.totals)> sum{};
    const int64_t blocks = std::clamp<int64_t>(kernel.chunks.count / kBlock / 4, 1, kMaxBlocks);
    for (const auto& part : collect(kernel, &Arguments::totals, blocks)) sum += part;
    return sum;
  }

 private:
  /// `x` must be on the GPU.
  static Matrix view_of(const Tensor& x);
  const void* send(std::span<const std::byte> bytes);

  Gpu& gpu_;
  std::vector<Tensor> held_;
  std::vector<std::pair<Tensor, Tensor>> results_;  // Each GPU result, and its host destination.
  int exceptions_ = std::uncaught_exceptions();
};

/// Divides the elements of a matrix into chunks of N.
template <int N>
Chunks<N> chunks_of(const Tensor& x) {
  return {x.rows(), x.columns()};
}

/// Whether a matrix of several rows is a single group. A group normally gets at most one block, so
/// this case uses a reduction over many blocks instead.
bool is_per_tensor(const Tensor& x, GroupShape group_shape);
/// Assigns one team to each group of `x`.
GroupTeams group_teams(const Tensor& x, GroupShape group_shape);

}  // namespace burnish::cuda
