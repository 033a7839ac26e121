#include "support.h"

#include <hwy/targets.h>

#include <cstring>
#include <fstream>
#include <numbers>

#include "base/random.h"
#include "burnish/error.h"
#include "emulated_gpu.h"
#include "io/checkpoint.h"
#include "model/families/family.h"
#include "model/layers/outline.h"

namespace burnish {

Tensor random_normal(const Shape& shape, uint64_t seed, DType dtype) {
  Random random(seed);
  Tensor x(dtype, shape);
  for (int64_t i = 0; i < element_count(shape); ++i) {
    const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
    const double value = radius * std::cos(2 * std::numbers::pi * random.uniform());
    store_float(dtype, x.row(0), i, static_cast<float>(value));
  }
  return x;
}

Tensor strided_normal(int64_t rows, int64_t columns, uint64_t seed) {
  return random_normal({rows, columns + 3}, seed).slice_columns(3, columns + 3);
}

Tensor copy_of(const Tensor& x) {
  Tensor copy(x.dtype(), x.shape());
  make_reference_backend()->copy(x.host(), copy);
  return copy;
}

QuantParams on_host(QuantParams params) {
  params.scales = params.scales.host();
  params.zero_points = params.zero_points.host();
  return params;
}

float& at(const Tensor& x, int64_t row, int64_t column) { return x.row<float>(row)[column]; }

testing::AssertionResult same_bits(const Tensor& result, const Tensor& wanted) {
  const Tensor actual = result.host();
  const Tensor expected = wanted.host();
  if (actual.dtype() != expected.dtype() || actual.rows() != expected.rows() ||
      actual.columns() != expected.columns()) {
    return testing::AssertionFailure()
           << name_of(actual.dtype()) << to_string(actual.shape()) << " for "
           << name_of(expected.dtype()) << to_string(expected.shape());
  }
  for (int64_t i = 0; i < actual.rows(); ++i) {
    if (std::memcmp(actual.row(i), expected.row(i), actual.row_bytes()) != 0) {
      return testing::AssertionFailure() << "row " << i << " differs";
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult near(const Tensor& result, const Tensor& wanted, double tolerance,
                              bool lower) {
  const Tensor actual = result.host();
  const Tensor expected = wanted.host();
  if (actual.shape() != expected.shape()) return testing::AssertionFailure() << "shapes differ";
  double largest = 0;
  double worst = 0;
  for (int64_t i = 0; i < expected.rows(); ++i) {
    for (int64_t j = 0; j < (lower ? i + 1 : expected.columns()); ++j) {
      const double error = std::abs(double{at(actual, i, j)} - at(expected, i, j));
      if (!std::isfinite(error)) return testing::AssertionFailure() << "not finite in row " << i;
      worst = std::max(worst, error);
      largest = std::max<double>(largest, std::abs(at(expected, i, j)));
    }
  }
  if (worst <= tolerance * largest) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << to_string(actual.shape()) << " is off by " << worst << " in " << largest;
}

testing::AssertionResult refuses(const std::function<void()>& action,
                                 const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos) {
        return testing::AssertionFailure() << "no \"" << part << "\" in: " << message;
      }
    }
    return testing::AssertionResult(error.kind() == Error::Kind::kInput) << message;
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

void BackendTest::SetUp() {
  if (GetParam() == "cuda") {
    try {
      backend_ = cuda::make_backend(cuda::open_gpu());
    } catch (const Error& error) {
      if (std::string_view(error.what()).starts_with("The GPU failed")) throw;
      GTEST_SKIP() << error.what();
    }
    return;
  }
  if (GetParam() == "emulated")
    backend_ = cuda::make_backend(std::make_shared<cuda::EmulatedGpu>());
  if (GetParam() == "reference") backend_ = make_reference_backend();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (GetParam() != hwy::TargetName(target)) continue;
    hwy::SetSupportedTargetsForTest(target);
    backend_ = make_cpu_backend();
    hwy::SetSupportedTargetsForTest(0);
  }
  ASSERT_TRUE(backend_ && backend_->description().starts_with(GetParam()));
}

std::vector<std::string> tuned_backends() {
  std::vector<std::string> names = {"emulated", "cuda"};
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    names.emplace_back(hwy::TargetName(target));
  }
  return names;
}

std::vector<std::string> all_backends() {
  std::vector<std::string> names = tuned_backends();
  names.emplace_back("reference");
  return names;
}

Json tiny_config() {
  return Json::parse(R"({"model_type": "llama", "vocab_size": 50, "hidden_size": 64,
      "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
      "num_key_value_heads": 2, "max_position_embeddings": 64, "bos_token_id": 1})",
                     "config.json");
}

Tensors random_weights(const Json& config, DType dtype) {
  const DecoderSpec spec = describe_model(Config{config});
  Tensors tensors;
  const auto add = [&](const std::string& name, const Shape& shape, float mean, float deviation) {
    const Tensor x = random_normal(shape, tensors.size(), dtype);
    for (int64_t i = 0; i < element_count(shape); ++i) {
      store_float(dtype, x.row(0), i, mean + deviation * load_float(dtype, x.row(0), i));
    }
    tensors[name] = x;
  };
  std::vector<LinearSpec> linears = spec.linears();
  if (!spec.tied) linears.push_back(spec.head);
  if (const auto& extra = spec.per_layer_embedding) {
    linears.push_back(extra->projection);
    add(extra->table + ".weight", {extra->vocabulary, extra->projection.outputs}, 0, 0.3F);
  }
  for (const auto& [name, inputs, outputs, bias, transposed, cut] : linears) {
    add(name + ".weight", transposed ? Shape{inputs, outputs} : Shape{outputs, inputs}, 0, 0.1F);
    if (bias) add(name + ".bias", {outputs}, 0, 0.1F);
  }
  std::vector<NormSpec> norms = spec.outer_norms();
  for (const BlockSpec& block : spec.blocks) {
    for (const NormSpec& norm : block.norms()) norms.push_back(norm);
  }
  for (const NormSpec& norm : norms) {
    add(norm.name + ".weight", {norm.width}, 1, 0.3F);
    if (norm.kind == NormKind::kLayer) add(norm.name + ".bias", {norm.width}, 0, 0.1F);
  }
  for (const BlockSpec& block : spec.blocks) {
    for (const TensorInfo& tensor : Outline(block).tensors)
      add(tensor.name, tensor.shape, 0.5F, 0.2F);
  }
  add(spec.embedding + ".weight", {spec.vocabulary, spec.width}, 0, 0.3F);
  if (spec.position_embedding) {
    add(*spec.position_embedding + ".weight", {spec.context, spec.width}, 0, 0.3F);
  }
  return tensors;
}

void write_model(const fs::path& folder, const Json& config, const Tensors& tensors,
                 int64_t shard_bytes) {
  fs::remove_all(folder);
  put_file(folder / kConfigFile, config.dump());
  std::vector<TensorInfo> layout;
  for (const auto& [name, tensor] : tensors)
    layout.push_back({name, tensor.dtype(), tensor.shape()});
  CheckpointWriter writer(folder, layout, shard_bytes);
  for (const auto& [name, tensor] : tensors) writer.write(name, 0, tensor);
  writer.finish();
}

void put_file(const fs::path& path, const std::string& contents) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << contents;
}

std::string contents_of(const fs::path& path) { return read_text(path, INT64_MAX); }

}  // namespace burnish
