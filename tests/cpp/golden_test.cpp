// `rtn` and the pack-quantized format against compressed-tensors' own bytes.

#include <algorithm>
#include <numeric>

#include "algorithms/algorithm.h"
#include "formats/format.h"
#include "ops/ops.h"
#include "support.h"

namespace burnish {
namespace {

class Golden : public BackendTest {
 protected:
  QuantizedWeight rtn(const Tensor& weight, const Scheme& scheme) {
    Log log;
    return rtn_algorithm().quantize(*backend_, {"layer", {weight}, scheme}, log)[0];
  }

  Tensor permute_columns(const Tensor& x, const std::vector<int32_t>& order) {
    return ops::transpose(*backend_,
                          ops::gather_rows(*backend_, ops::transpose(*backend_, x), order));
  }

  // The vector with `weight_g_idx` has scattered groups: sorted by group, it is an ordinary one.
  void check_scattered(const SafetensorsReader& file, const QuantizedLayer& layer) {
    const std::string prefix = layer.module + ".";
    const Tensor groups = file.read(prefix + "weight_g_idx");
    std::vector<int32_t> order(layer.columns);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int32_t a, int32_t b) {
      return groups.row<int32_t>(0)[a] < groups.row<int32_t>(0)[b];
    });
    const QuantizedWeight result =
        rtn(permute_columns(file.read(prefix + "input"), order), layer.scheme);
    const Tensor codes = ops::unpack(*reference_, file.read(prefix + "weight_packed"),
                                     layer.scheme.grid.bits, layer.columns);
    EXPECT_TRUE(same_bits(result.codes, permute_columns(codes, order)));
    EXPECT_TRUE(same_bits(result.placements.scales, file.read(prefix + "weight_scale")));
  }

  // int-quantized stores the codes and zero points as they are.
  void check_unpacked(const SafetensorsReader& file, const QuantizedLayer& layer) {
    const std::string prefix = layer.module + ".";
    const auto [codes, placements] = rtn(file.read(prefix + "input"), layer.scheme);
    EXPECT_TRUE(same_bits(codes, file.read(prefix + "weight")));
    EXPECT_TRUE(same_bits(placements.scales, file.read(prefix + "weight_scale")));
    EXPECT_TRUE(placements.grid.symmetric ||
                same_bits(placements.zero_points, file.read(prefix + "weight_zero_point")));
  }

  void check_packed(const SafetensorsReader& file, const QuantizedLayer& layer) {
    const Format& format = pack_quantized_format();
    const Tensor input = file.read(layer.module + ".input");
    const std::vector<TensorInfo> layout = format.layout(layer, input.dtype());
    const std::vector<Tensor> actual =
        format.store(*backend_, layer, ops::pack(*backend_, rtn(input, layer.scheme)));
    std::vector<Tensor> expected;
    for (size_t i = 0; i < layout.size(); ++i) {
      expected.push_back(file.read(layout[i].name));
      EXPECT_EQ(layout[i].shape, expected[i].shape()) << layout[i].name;
      EXPECT_TRUE(same_bits(actual[i], expected[i])) << layout[i].name;
    }
    EXPECT_TRUE(same_bits(ops::to_float(*backend_, format.load(*backend_, layer, expected)),
                          ops::to_float(*reference_, file.read(layer.module + ".dequant"))));
  }
};

TEST_P(Golden, RtnGivesTheSameBytesAsCompressedTensors) {
  int checked = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(BURNISH_GOLDEN_DIR)) {
    if (entry.path().extension() != ".safetensors") continue;
    const SafetensorsReader file(entry.path());
    const Scheme scheme = Scheme::from_json(Json::parse(file.metadata().at("weights"), "weights"));
    for (const std::string dtype : {"bf16", "f16", "f32"}) {
      if (!file.tensors().contains(dtype + ".input")) continue;
      SCOPED_TRACE(entry.path().stem().string() + " " + dtype);
      const Shape& shape = file.tensors().at(dtype + ".input").shape;
      const QuantizedLayer layer{dtype, shape[0], shape[1], scheme};
      if (file.tensors().contains(dtype + ".weight_g_idx")) {
        check_scattered(file, layer);
      } else if (file.metadata().at("format") == "int-quantized") {
        check_unpacked(file, layer);
      } else {
        check_packed(file, layer);
      }
      ++checked;
    }
  }
  EXPECT_EQ(checked, 43);
}

INSTANTIATE_TEST_SUITE_P(All, Golden, testing::ValuesIn(all_backends()), backend_name);

}  // namespace
}  // namespace burnish
