// Configs that describe quantized checkpoints, and the tensors that they are held to.

#include <cstring>

#include "base/random.h"
#include "burnish/arrays.h"
#include "burnish/compress.h"
#include "burnish/convert.h"
#include "burnish/diff.h"
#include "burnish/error.h"
#include "ops/ops.h"
#include "quant/weights/stored_weights.h"
#include "support.h"

namespace burnish {
namespace {

TEST(Selector, MatchesAsCompressedTensorsDoes) {
  const auto match = [](const char* text) {
    return Selector(text).match("model.layers.10.mlp.gate_proj", "Linear");
  };
  EXPECT_EQ(match("model.layers.10.mlp.gate_proj"), Selector::Match::kName);
  EXPECT_EQ(match("Linear"), Selector::Match::kClass);
  EXPECT_EQ(match("re:model.layers.1"), Selector::Match::kPattern);  // Open at the end.
  EXPECT_EQ(match("re:gate_proj"), Selector::Match::kNone);          // Anchored at the start.
  EXPECT_EQ(match("re:.*mlp.gate$"), Selector::Match::kNone);
  EXPECT_EQ(match("model.layers.10"), Selector::Match::kNone);  // A name has no children.
  EXPECT_TRUE(refuses([&] { match("re:(mlp"); }, {"re:(mlp", "not a regular expression"}));
  EXPECT_TRUE(refuses([&] { match("re:((.*)*)*\\d\\d\\d"); }, {"Simplify"}));
}

QuantizationConfig read_groups(const std::string& groups, const std::string& more = "") {
  return kCompressedTensorsDialect.read(
      Json::parse("{" + more + R"("ignore": ["re:.*head"], "config_groups": {)" + groups + "}}",
                  "config.json"));
}

TEST(CompressedTensors, ANameBeatsAPatternWhichBeatsAClass) {
  const QuantizationConfig config = read_groups(R"(
      "a": {"targets": ["Linear"], "weights": {"num_bits": 8, "group_size": -1}},
      "b": {"targets": ["re:x.*"], "weights": {"num_bits": 4, "group_size": 32}},
      "FP8": ["x.y"])");
  const auto scheme = [&](const char* name) { return config.encoding_of(name, "Linear")->weights; };
  EXPECT_EQ(scheme("z"), (Scheme{{8}, Strategy::kRow}));
  EXPECT_EQ(scheme("x.z"), (Scheme{{4}, Strategy::kGroup, 32}));
  EXPECT_EQ(scheme("x.y"), (Scheme{{.floating = true}, Strategy::kTensor}));
  EXPECT_EQ(config.claims("x.head"), false);
}

TEST(CompressedTensors, WhatWouldBeMisreadIsRefused) {
  const auto refused = [](const std::string& group, const std::string& more, const char* key) {
    return refuses([&] { read_groups(R"("g": {"targets": ["Linear"], )" + group + "}", more); },
                   {"config.json", key});
  };
  EXPECT_TRUE(refused(R"("weights": {"type": "float", "num_bits": 5})", "", "weights.num_bits"));
  EXPECT_TRUE(refused(R"("weights": {"strategy": "group"})", "", "group_size"));
  EXPECT_TRUE(refused(R"("weights": {}, "format": "marlin-24")", "", "marlin-24"));
  EXPECT_TRUE(refused(R"("weights": {}, "format": "float-quantized")", "", "holds int8"));
  EXPECT_TRUE(refused(R"("weights": {}, "output_activations": {"num_bits": 9})", "", "output_act"));
  EXPECT_TRUE(refused(R"("weights": {})", R"("sparsity_config": {"format": "x"},)", "sparsity"));
  EXPECT_TRUE(refused(R"("weights": {})", R"("transform_config": {"config_groups":
      {"r": {"type": "hadamard", "apply": [{"location": "inlet"}]}}},)",
                      "location"));
}

// A Llama whose layers are large enough for every preset, and for several slabs.
class Stored : public testing::Test {
 protected:
  std::string path(const char* name) { return folder_.path() / name; }

  void write_dense(int inner, DType dtype) {
    const Json config = tiny_config()
                            .with("hidden_size", 128)
                            .with("intermediate_size", inner)
                            .with("num_hidden_layers", 1);
    tensors_ = random_weights(config, dtype);
    write_model(path("dense"), config, tensors_);
  }

  void quantize(const std::string& scheme) {
    compress({.model = path("dense"),
              .output = path("a"),
              .scheme = scheme,
              .method = "rtn",
              .samples = 2,
              .seq_len = 4,
              .eval_samples = 0,
              .overwrite = true,
              .runtime = "none"});
  }

  void change(const char* from, const char* to, const std::string& dialect) {
    convert({.model = path(from),
             .output = path(to),
             .to = dialect,
             .overwrite = true,
             .runtime = "none"});
  }

  Tensors tensors_in(const char* name) {
    const Checkpoint checkpoint(path(name));
    Tensors tensors;
    for (const TensorInfo& info : checkpoint.tensors())
      tensors[info.name] = checkpoint.read(info.name);
    return tensors;
  }

  TemporaryFolder folder_;
  Tensors tensors_;
  std::unique_ptr<Backend> reference_ = make_reference_backend();
};

TEST_F(Stored, ALayerOfSeveralSlabsIsWhatTheReferenceMakesOfItWhole) {
  write_dense(1152, DType::kBF16);
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  const Tensor& weight = tensors_[name];
  for (const char* preset : {"W4A16_ASYM", "FP8", "FP8_BLOCK", "MXFP6A16"}) {
    SCOPED_TRACE(preset);
    const Scheme scheme = find_preset(preset).weights;
    const QuantParams params =
        ops::min_max_params(*reference_, weight, scheme.grid, scheme.group_shape());
    const Tensor codes = ops::encode(*reference_, weight, params);
    const Tensor expected = ops::to_dense(
        *reference_, PackedWeight{codes, kWholeBytes, codes.columns(), params}, DType::kBF16);
    quantize(preset);
    change("a", "b", "dense");
    EXPECT_TRUE(same_bits(tensors_in("b").at(name), expected));

    const Array dense{"BF16", weight.shape(), weight.row(0)};
    for (const Runtime& runtime : {Runtime(), Runtime{.ranks = 4}}) {
      const Array values = unpack(pack(dense, {preset}, {}, runtime), {preset}, {}, runtime);
      EXPECT_EQ(std::memcmp(values.data, expected.row(0), expected.bytes().size()), 0);
    }
  }
}

TEST_F(Stored, ConvertingThereAndBackLosesNothing) {
  write_dense(128, DType::kF16);
  for (const auto& [preset, dialect] : {std::pair{"W4A16_ASYM", "awq"},
                                        {"W4A16_ASYM", "gptq"},
                                        {"W3A16", "gptq"},
                                        {"NVFP4", "compressed-tensors"}}) {
    SCOPED_TRACE(preset);
    quantize(preset);
    change("a", "b", dialect);
    change("b", "c", "compressed-tensors");
    EXPECT_TRUE(diff({path("a"), path("c")}).same());
    EXPECT_TRUE(diff({path("a"), path("b"), /*decoded=*/true}).same());
  }
}

// Each trial replaces one entry of a sound config, or the shape or type of one tensor.
TEST_F(Stored, AnyDamageIsRefusedOrHarmless) {
  const std::vector<Json> values = Json::parse(R"([null, true, 0, -1, 3, 8, 48, 1e300, "x", "block",
      "float", "tensor", "local", "gptq_v2", [], [1], [128, 3], {}])",
                                               "values")
                                       .items();
  Random random(1);
  const auto pick = [&](const auto& list) {
    return *std::next(list.begin(), random.below(std::ssize(list)));
  };
  const std::function<Json(const Json&)> damaged = [&](const Json& json) {
    if (!json.is_object() || json.is_empty()) return pick(values);
    const auto [key, value] = pick(json.members());
    return json.with(key, damaged(value));
  };
  write_dense(128, DType::kF16);
  int refused = 0;
  for (const auto& [preset, dialect] : {std::pair{"W4A16_ASYM", "awq"},
                                        {"W3A16", "gptq"},
                                        {"W4A16_ASYM", "compressed-tensors"},
                                        {"NVFP4", "compressed-tensors"},
                                        {"FP8_BLOCK", "compressed-tensors"}}) {
    quantize(preset);
    change("a", "b", dialect);
    const Json sound = Checkpoint(path("b")).config();
    for (int trial = 0; trial < 24; ++trial) {
      Json section = sound["quantization_config"];
      Tensors tensors = tensors_in("b");
      if (Tensor& tensor = tensors[pick(tensors).first]; trial % 2 == 0) {
        const DType dtype = trial % 8 == 0 ? DType::kU8 : tensor.dtype();
        tensor = ops::zeros(*reference_, dtype, pick(std::vector<Shape>{{}, {0}, {2}, {128, 3}}));
      } else {
        section = damaged(section);
      }
      write_model(path("c"), sound.with("quantization_config", section), tensors);
      try {
        change("c", "d", "dense");
        EXPECT_EQ(Checkpoint(path("d")).tensors().size(), tensors_.size());
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), Error::Kind::kInput) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 60);
}

}  // namespace
}  // namespace burnish
