#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>

#include "backend/backend.h"
#include "base/file.h"
#include "base/json.h"

namespace burnish {

Tensor random_normal(const Shape& shape, uint64_t seed, DType dtype = DType::kF32);
/// Returns normal values in a view with gaps between its rows and no alignment.
Tensor strided_normal(int64_t rows, int64_t columns, uint64_t seed);
/// Returns a contiguous copy on the host.
Tensor copy_of(const Tensor& x);
/// Returns the parameters with their scales and zero points on the host.
QuantParams on_host(QuantParams params);
/// `x` must be on the host.
float& at(const Tensor& x, int64_t row, int64_t column);

/// `same_bits` and `near` download a tensor that is on a device.
testing::AssertionResult same_bits(const Tensor& result, const Tensor& wanted);
/// Within `tolerance` times the largest expected magnitude. `lower` skips the upper triangle.
testing::AssertionResult near(const Tensor& result, const Tensor& wanted, double tolerance = 1e-5,
                              bool lower = false);

/// `action` throws an input error whose message holds all the `parts`.
testing::AssertionResult refuses(const std::function<void()>& action,
                                 const std::vector<std::string>& parts);

/// Runs once for each back end under test: the CPU's, on each instruction set that this machine
/// has; CUDA's, emulated and on a GPU if there is one; and with `all_backends` the reference too.
/// As in a job, the CUDA back end keeps its results on the device, where the host cannot read them.
class BackendTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Backend> reference_ = make_reference_backend();
};
std::vector<std::string> tuned_backends();
std::vector<std::string> all_backends();
inline std::string backend_name(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

using Tensors = std::map<std::string, Tensor>;

/// A two-block Llama of width 64 with a vocabulary of 50, and random weights for any config.
Json tiny_config();
Tensors random_weights(const Json& config, DType dtype = DType::kF32);
void write_model(const fs::path& folder, const Json& config, const Tensors& tensors,
                 int64_t shard_bytes = INT64_MAX);

/// Creates or replaces a file, and its folder.
void put_file(const fs::path& path, const std::string& contents);
std::string contents_of(const fs::path& path);

}  // namespace burnish
