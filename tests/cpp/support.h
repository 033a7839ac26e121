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
/// Returns an element of `x`, which must be an F32 matrix on the host.
float& at(const Tensor& x, int64_t row, int64_t column);

/// Succeeds if the tensors are equal bit for bit. Like `near`, it accepts tensors on a device.
testing::AssertionResult same_bits(const Tensor& result, const Tensor& wanted);
/// Succeeds if no element is off by more than `tolerance` times the largest magnitude in `wanted`.
/// With `lower`, only the lower triangle is compared.
testing::AssertionResult near(const Tensor& result, const Tensor& wanted, double tolerance = 1e-5,
                              bool lower = false);

/// Succeeds if `action` throws an input error whose message contains all the `parts`.
testing::AssertionResult refuses(const std::function<void()>& action,
                                 const std::vector<std::string>& parts);

/// A test with this fixture runs once for each back end in a list. `tuned_backends` lists the CPU
/// back end on each instruction set that this machine has, and the CUDA back end on the emulator
/// and on a GPU, which is skipped if there is none. `all_backends` adds the reference back end.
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

/// Returns the config of a Llama with two blocks, a hidden size of 64 and a vocabulary of 50.
Json tiny_config();
/// Returns random weights for the model that `config` describes.
Tensors random_weights(const Json& config, DType dtype = DType::kF32);
void write_model(const fs::path& folder, const Json& config, const Tensors& tensors,
                 int64_t shard_bytes = INT64_MAX);

/// Creates or replaces a file, and creates its folder if necessary.
void put_file(const fs::path& path, const std::string& contents);
std::string contents_of(const fs::path& path);

}  // namespace burnish
