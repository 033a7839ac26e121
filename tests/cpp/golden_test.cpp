// `rtn`, the formats and the conversions against compressed-tensors' own bytes.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "algorithms/algorithm.h"
#include "quant/formats/bitmask.h"
#include "quant/schemes/input_quantizer.h"
#include "quant/weights/stored_weights.h"
#include "support.h"

namespace burnish {
namespace {

// The variable is for a program that was built on another machine.
fs::path golden_folder() {
  const char* moved = std::getenv("BURNISH_GOLDEN_DIR");
  return moved != nullptr ? moved : BURNISH_GOLDEN_DIR;
}

struct Vector {
  explicit Vector(const std::string& name) {
    const TensorFileReader file(golden_folder() / (name + ".safetensors"));
    metadata = file.metadata();
    for (const auto& entry : file.tensors()) tensors[entry.first] = file.read(entry.first);
  }

  // Those whose metadata has `key`.
  static std::map<std::string, Vector> all_with(const std::string& key) {
    std::map<std::string, Vector> vectors;
    for (const fs::directory_entry& entry : fs::directory_iterator(golden_folder())) {
      if (entry.path().extension() != ".safetensors") continue;
      const Vector vector(entry.path().stem());
      if (vector.metadata.contains(key)) vectors.emplace(entry.path().stem(), vector);
    }
    return vectors;
  }

  // The modules that have an input in one element type.
  [[nodiscard]] std::vector<std::string> modules(const std::string& dtype) const {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : tensors) {
      if (name.starts_with(dtype) && name.ends_with(".input")) {
        names.push_back(name.substr(0, name.rfind('.')));
      }
    }
    return names;
  }

  [[nodiscard]] Scheme scheme(const std::string& key, Operand operand) const {
    return Scheme::from_json(Json::parse(metadata.at(key), key), operand);
  }

  Metadata metadata;
  Tensors tensors;
};

class Golden : public BackendTest {
 protected:
  Checkpoint as_checkpoint(const Tensors& tensors, const std::string& config = "{}") {
    write_model(folder_.path(), Json::parse(config, "config"), tensors);
    return Checkpoint(folder_.path());
  }

  // The `src.*` tensors, as a model that is quantized in that way.
  StoredWeights source_of(const Vector& vector, const std::string& section) {
    Tensors tensors = vector.tensors;
    std::erase_if(tensors, [](const auto& entry) { return !entry.first.starts_with("src."); });
    return StoredWeights(as_checkpoint(tensors, R"({"quantization_config": )" + section + "}"));
  }

  // Returns how many tensors it checked.
  int expect_stored(const QuantizedLayer& layer, const QuantizedWeight& weight,
                    const Tensors& expected, const std::optional<InputQuantizer>& inputs = {}) {
    int count = 0;
    const TensorSink sink = [&](const std::string& name, int64_t /*offset*/, const Tensor& part) {
      EXPECT_TRUE(same_bits(flat(part), flat(expected.at(name)))) << name;
      ++count;
    };
    store_slab(*backend_, layer, 0, weight, sink);
    if (inputs) store_quantizer(layer, Side::kInput, *inputs, sink);
    return count;
  }

  int expect_converted(const Vector& vector, const std::string& section) {
    const StoredWeights source = source_of(vector, section);
    const StoredWeight& weight = *source.quantized().at(0);
    QuantizedLayer target = kCompressedTensorsDialect.adopt(*weight.layer);
    target.module = "out";
    const auto packed = std::get<PackedWeight>(source.read_rows(*backend_, weight, 0, target.rows));
    return expect_stored(target, ops::unpack(*backend_, packed), vector.tensors,
                         load_quantizer(source.checkpoint(), *weight.layer, Side::kInput));
  }

  std::vector<QuantizedWeight> rtn(const std::vector<Tensor>& weights, const Scheme& scheme) {
    Log log;
    const auto params = fit_scales(*backend_, weights, scheme, {}, {});
    return kRtnAlgorithm.quantize(*backend_, {"layer", weights, params}, log);
  }

  // Burnish does not follow compressed-tensors where an F16 scale underflows, or an F16 global
  // scale overflows to 1. Only those parts take the recorded scales, so that the rest are compared.
  QuantParams except_f16_faults(QuantParams own, const QuantParams& recorded, const Tensor& input) {
    if (input.dtype() != DType::kF16) return own;
    const bool nested = own.grid.scaling == Scaling::kNested;
    if (nested && recorded.global_scale == 1 && own.global_scale > 65504) return recorded;
    own.scales = own.scales.host();
    if (!own.grid.symmetric) own.zero_points = own.zero_points.host();
    const float limit = own.grid.scaling == Scaling::kPowerOfTwo
                            ? 0x1p-14F
                            : 0x1p-20F * (own.grid.max() - own.grid.min());
    for (int64_t band = 0; band < own.scales.rows(); ++band) {
      for (int64_t group = 0; group < own.groups(); ++group) {
        const float magnitude =
            reference_->range(own.group_shape.of(input, band, group)).magnitude();
        if (magnitude == 0 || magnitude >= limit) continue;
        const GroupShape entry{1, 1};
        reference_->copy(entry.of(recorded.scales.host(), band, group),
                         entry.of(own.scales, band, group));
        if (own.grid.symmetric) continue;
        reference_->copy(entry.of(recorded.zero_points.host(), band, group),
                         entry.of(own.zero_points, band, group));
      }
    }
    return own;
  }

  // Burnish also raises subnormal NVFP4 scales to the smallest normal number, whose byte is 8.
  static QuantParams except_subnormals(QuantParams own, const QuantParams& recorded) {
    if (own.grid.scaling != Scaling::kNested || own.global_scale != recorded.global_scale)
      return own;
    own.scales = own.scales.host();
    const Tensor theirs = recorded.scales.host();
    for (int64_t band = 0; band < theirs.rows(); ++band) {
      for (int64_t group = 0; group < theirs.columns(); ++group) {
        const uint8_t bits = theirs.row<uint8_t>(band)[group];
        if (bits >= 8) continue;
        EXPECT_EQ(std::exchange(own.scales.row<uint8_t>(band)[group], bits), 8);
      }
    }
    return own;
  }

  // Sorted by group, a layer with scattered groups is an ordinary one.
  void expect_scattered(const Tensor& input, const Scheme& scheme, const PackedWeight& stored) {
    const Tensor table = stored.params.column_groups.host();
    const int32_t* groups = table.row<int32_t>(0);
    std::vector<int32_t> order(stored.columns);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int a, int b) { return groups[a] < groups[b]; });
    const auto sorted = [&](const Tensor& x) {
      return ops::transpose(*backend_,
                            ops::gather_rows(*backend_, ops::transpose(*backend_, x), order));
    };
    QuantizedWeight result = rtn({sorted(input)}, scheme)[0];
    result.params = except_f16_faults(result.params, stored.params, sorted(input).host());
    EXPECT_TRUE(same_bits(ops::pack(*backend_, result, kWholeBytes, DType::kI8),
                          sorted(ops::unpack(*backend_, stored).codes)));
    EXPECT_TRUE(same_bits(result.params.scales, stored.params.scales));
  }

  static Tensor flat(const Tensor& x) { return x.reshape({element_count(x.shape())}); }

  TemporaryFolder folder_;
};

TEST_P(Golden, WeightsAreQuantizedStoredAndDecodedAsByCompressedTensors) {
  int checked = 0;
  for (const auto& [name, vector] : Vector::all_with("weights")) {
    if (name.starts_with("marlin")) continue;  // These are pruned, and have a test of their own.
    const Encoding encoding{vector.scheme("weights", Operand::kWeights),
                            {},
                            &find_format(vector.metadata.at("format"))};
    const Checkpoint store = as_checkpoint(vector.tensors);
    for (const char* dtype : {"bf16", "f16", "f32"}) {
      const std::vector<std::string> modules = vector.modules(dtype);
      std::vector<Tensor> inputs;
      for (const std::string& module : modules) inputs.push_back(store.read(module + ".input"));
      for (size_t i = 0; i < modules.size(); ++i, ++checked) {
        SCOPED_TRACE(name + " " + modules[i]);
        const QuantizedLayer layer = describe_layer(store, modules[i], encoding);
        const Weight stored = load_slab(*backend_, store, layer, 0, layer.rows);
        const Tensor decoded = store.read(layer.name("dequant"));
        EXPECT_TRUE(same_bits(ops::to_dense(*backend_, stored, decoded.dtype()), decoded));
        if (layer.scattered) {
          expect_scattered(inputs[i], encoding.weights, std::get<PackedWeight>(stored));
        } else {
          QuantizedWeight result = rtn(inputs, encoding.weights)[i];
          const QuantParams& recorded = std::get<PackedWeight>(stored).params;
          result.params =
              except_f16_faults(except_subnormals(result.params, recorded), recorded, inputs[i]);
          EXPECT_GE(expect_stored(layer, result, vector.tensors), 2);
        }
      }
    }
  }
  EXPECT_EQ(checked, 83);
}

TEST_P(Golden, InputsAreRoundedAsByCompressedTensors) {
  int checked = 0;
  for (const auto& [name, vector] : Vector::all_with("input_activations")) {
    for (const std::string dtype : {"bf16", "f32"}) {
      SCOPED_TRACE(fmt::format("{} {}", name, dtype));
      InputQuantizer quantizer{vector.scheme("input_activations", Operand::kInputs)};
      if (quantizer.scheme.grid.scaling == Scaling::kNested) {
        quantizer.stored.scale = at(vector.tensors.at(dtype + ".input_global_scale"), 0, 0);
      }
      const Tensor& input = vector.tensors.at(dtype + ".input");
      const Tensor x = input.reshape({input.rows(), input.columns()});
      EXPECT_TRUE(same_bits(quantizer(*backend_, x), vector.tensors.at(dtype + ".dequant")));

      QuantParams params = on_host(quantizer.params_for(*backend_, x));
      params.global_scale = 1;
      const Tensor scales = ops::to_float(*reference_, vector.tensors.at(dtype + ".scale"));
      for (int64_t i = 0; i < element_count(scales.shape()); ++i) {
        EXPECT_EQ(params.at(i / params.groups(), i % params.groups()).scale,
                  scales.row<float>(0)[i]);
      }
      ++checked;
    }
  }
  EXPECT_EQ(checked, 10);
}

TEST_P(Golden, EveryByteOfFp4UnpacksAndPacksBack) {
  const Vector vector("fp4_all_bytes");
  const Tensor& packed = vector.tensors.at("packed");
  const Tensor& values = vector.tensors.at("unpacked");
  const QuantParams bare{{.bits = 4, .floating = true}};
  const PackedWeight weight{packed, {4}, values.columns(), bare};
  EXPECT_TRUE(same_bits(ops::to_dense(*backend_, weight, DType::kBF16), values));
  const Tensor codes = ops::encode(*backend_, values, bare);
  EXPECT_TRUE(same_bits(ops::pack(*backend_, codes, {4}, DType::kU8), packed));
}

TEST_P(Golden, TheOlderPackingIsToldByItsWordCountWhateverTheVersionSays) {
  const Vector vector("pack_padded_legacy");
  for (const int bits : {3, 5, 6, 7}) {
    const auto tensor = [&](const char* name) {
      return vector.tensors.at(fmt::format("b{}.{}", bits, name));
    };
    const Tensor shape(DType::kI64, {2});
    std::copy_n(tensor("q").shape().begin(), 2, shape.row<int64_t>(0));
    const Checkpoint store = as_checkpoint({{"weight_packed", tensor("packed")},
                                            {"weight_zero_point", tensor("zp_packed")},
                                            {"weight_scale", random_normal({11, 3}, 1)},
                                            {"weight_shape", shape}});
    for (const Format* format : {&kPackQuantizedFormat, &kPaddedPackQuantizedFormat}) {
      const Encoding encoding{{{bits, false}, Strategy::kGroup, 32}, {}, format};
      const Weight weight = load_slab(*backend_, store, describe_layer(store, "", encoding), 0, 11);
      const auto [codes, params, unrounded] =
          ops::unpack(*backend_, std::get<PackedWeight>(weight));
      EXPECT_TRUE(same_bits(codes, tensor("q"))) << bits;
      EXPECT_TRUE(same_bits(params.zero_points, tensor("zp"))) << bits;
    }
  }
}

TEST_P(Golden, AwqAndModelOptBecomeCompressedTensors) {
  EXPECT_EQ(expect_converted(Vector("from_autoawq"),
                             R"({"quant_method": "awq", "bits": 4, "group_size": 32})"),
            4);
  EXPECT_EQ(expect_converted(Vector("from_modelopt_nvfp4"),
                             R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})"),
            4);
}

TEST_P(Golden, DeepSeeksBlocksDecode) {
  const Vector vector("from_deepseek_fp8");
  const StoredWeights source =
      source_of(vector, R"({"quant_method": "fp8", "weight_block_size": [128, 128]})");
  const Weight weight = source.read_rows(*backend_, *source.find("src.weight"), 0, 130);
  EXPECT_TRUE(
      same_bits(ops::to_dense(*backend_, weight, DType::kBF16), vector.tensors.at("out.weight")));
}

TEST_P(Golden, BitmasksAreStoredAndReadAsByCompressedTensors) {
  int count = 0;
  for (const auto& [name, vector] : Vector::all_with("format")) {
    if (!name.starts_with("sparse")) continue;
    const BitmaskFormat& format =
        vector.metadata.at("format") == kBitmask.name ? kBitmask : kBitmask24;
    const Checkpoint checkpoint = as_checkpoint(vector.tensors);
    for (const std::string& module : vector.modules("")) {
      SCOPED_TRACE(fmt::format("{} {}", name, module));
      const SparseTensor tensor = describe_sparse(checkpoint, module, format);
      const Tensor decoded(tensor.dense.dtype, tensor.dense.shape);
      load_sparse_rows(*backend_, checkpoint, tensor, 0, decoded);
      EXPECT_TRUE(same_bits(decoded, vector.tensors.at(module + ".decoded")));

      const Tensor input = vector.tensors.at(
          module + (vector.metadata.contains("scheme") ? ".quantized" : ".input"));
      const ops::IndexedBitmask marks = mark_rows(*backend_, format, input).value();
      ++count;
      if (name == "sparse24_int8") {  // compressed-tensors loses each -128, which we keep.
        backend_->sparse().expand(ops::compact(*backend_, input, marks), marks.bitmask,
                                  marks.starts, decoded);
        EXPECT_TRUE(same_bits(decoded, input));
        continue;
      }
      store_sparse_rows(*backend_, tensor, 0, 0, input, marks,
                        [&, &expected = vector.tensors](const std::string& part, int64_t /*offset*/,
                                                        const Tensor& bytes) {
                          EXPECT_TRUE(same_bits(flat(bytes), flat(expected.at(part)))) << part;
                        });
    }
  }
  EXPECT_EQ(count, 9);
}

TEST_P(Golden, MarlinTilesAreThoseOfCompressedTensorsAndReadBack) {
  for (const char* name : {"marlin24_int4_g128", "marlin24_int8_channel"}) {
    const Vector vector(name);
    const Checkpoint checkpoint = as_checkpoint(vector.tensors);
    const QuantizedLayer layer = describe_layer(
        checkpoint, "f16", {vector.scheme("weights", Operand::kWeights), {}, &kMarlin24Format});
    const QuantParams params{layer.scheme().grid, layer.scheme().group_shape(),
                             vector.tensors.at("f16.input_scale")};
    const Tensor& input = vector.tensors.at("f16.input");
    EXPECT_EQ(expect_stored(layer, {{}, params, input}, vector.tensors), 3);
    const Weight read = load_slab(*backend_, checkpoint, layer, 0, layer.rows);
    EXPECT_EQ(backend_->difference(ops::fake_quantize(*reference_, input, params), read).count, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(All, Golden, testing::ValuesIn(all_backends()), backend_name);

}  // namespace
}  // namespace burnish
