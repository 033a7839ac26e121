#include "io/checkpoint.h"

#include "base/random.h"
#include "burnish/error.h"
#include "support.h"

namespace burnish {
namespace {

class Folders : public testing::Test {
 protected:
  [[nodiscard]] fs::path with_header(const std::string& header, size_t data_bytes) const {
    const uint64_t length = header.size();
    put_file(file_, std::string(reinterpret_cast<const char*>(&length), 8) + header +
                        std::string(data_bytes, 'x'));
    return file_;
  }

  TemporaryFolder folder_;
  fs::path model_ = folder_.path() / "model";
  fs::path file_ = model_ / kWeightsFile;
};

TEST_F(Folders, RandomTensorsRoundTripInAnySharding) {
  Random random(1);
  for (int trial = 0; trial < 20; ++trial) {
    Tensors tensors;
    for (int64_t i = random.below(6); i >= 0; --i) {
      Shape shape(random.below(4));
      for (int64_t& size : shape) size = random.below(5);
      const Tensor x(static_cast<DType>(random.below(16)), shape);
      for (std::byte& byte : x.bytes()) byte = static_cast<std::byte>(random.below(256));
      tensors["t\"é." + std::to_string(i)] = x;
    }
    write_model(model_, tiny_config(), tensors, 1 + random.below(100));
    const Checkpoint checkpoint(model_);
    ASSERT_EQ(checkpoint.tensors().size(), tensors.size());
    for (const TensorInfo& info : checkpoint.tensors()) {
      const Tensor read(info.dtype, info.shape);
      checkpoint.read(info.name, 0, read.bytes());
      EXPECT_EQ(info.shape, tensors.at(info.name).shape());
      EXPECT_TRUE(same_bits(read, tensors.at(info.name)));
    }
  }
}

// Holds one tensor of four floats after a gap, as a container with an alignment would.
struct PaddedContainer final : Container {
  [[nodiscard]] std::string_view extension() const override { return ".padded"; }
  [[nodiscard]] Contents read_header(const File& /*file*/) const override {
    return {{}, {{"a", {{"a", DType::kF32, {4}}, 32}}}};
  }
  [[nodiscard]] Layout lay_out(std::vector<TensorInfo> tensors,
                               const Metadata& /*metadata*/) const override {
    return {"PAD", {{tensors[0], 32}}, 48};
  }
};

TEST_F(Folders, AnotherContainerIsWrittenResumedAndReadByTheSameCode) {
  const PaddedContainer container;
  const std::vector<TensorInfo> layout = {{"a", DType::kF32, {4}}};
  const Tensor x = random_normal({1, 4}, 1);
  CheckpointWriter first(folder_.path(), layout, INT64_MAX, false, container);
  first.write("a", 0, x.slice_columns(0, 2));
  CheckpointWriter second(folder_.path(), layout, INT64_MAX, true, container);
  second.resume_from(first.written_ranges());
  second.write("a", 8, x.slice_columns(2, 4));
  second.finish();
  const fs::path file = folder_.path() / "model.padded";
  EXPECT_EQ(CheckpointWriter::file_bytes(layout, container), 48);
  EXPECT_TRUE(contents_of(file).starts_with("PAD"));
  EXPECT_TRUE(is_intact(File::open(file), second.written_ranges().at("model.padded")));
  EXPECT_TRUE(same_bits(Checkpoint::of_file(file, container).read("a").reshape({1, 4}), x));
}

TEST_F(Folders, HeadersThatLieAreRefusedByName) {
  const auto refused = [&](const std::string& entries, size_t bytes, const std::string& reason) {
    return refuses([&] { TensorFileReader{with_header("{" + entries + "}", bytes)}; },
                   {file_, reason});
  };
  const std::string a = R"("a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]})";
  EXPECT_NO_THROW(TensorFileReader{with_header("{" + a + "}", 8)});
  EXPECT_TRUE(refused(a, 7, "truncated: `a`"));
  EXPECT_TRUE(refused(a, 9, "1 byte after"));
  EXPECT_TRUE(refused(a + R"(, "b": {"dtype": "U8", "shape": [4], "data_offsets": [6, 10]})", 10,
                      "`b` starts at"));
  EXPECT_TRUE(refused(R"("a": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]})", 8,
                      "`a.data_offsets`"));
  EXPECT_TRUE(refused(R"("a": {"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]})", 8,
                      "`a.shape[0]` is -2"));
  EXPECT_TRUE(
      refused(R"("a": {"dtype": "U8", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]})",
              0, "`a.shape`"));
  EXPECT_TRUE(refused(R"("a": {"dtype": "F24", "shape": [], "data_offsets": [0, 3]})", 3, "F24"));
  EXPECT_TRUE(refused(R"("a": )" + std::string(100000, '['), 0, "nests"));
  put_file(file_, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(refuses([&] { TensorFileReader{file_}; }, {"git lfs pull"}));
}

TEST_F(Folders, ADamagedFileIsReadWhollyOrRefused) {
  write_model(model_, tiny_config(),
              {{"a", random_normal({3, 2}, 1)}, {"b", random_normal({5}, 2, DType::kBF16)}});
  const std::string sound = contents_of(file_);
  Random random(1);
  int refusals = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string damaged = sound;
    damaged[random.below(std::ssize(sound))] = "0123456789-[]{}\",\xff"[random.below(18)];
    if (trial % 5 == 0) damaged.resize(random.below(std::ssize(sound)));
    put_file(file_, damaged);
    try {
      const TensorFileReader reader(file_);
      int64_t bytes = 0;
      for (const auto& entry : reader.tensors())
        bytes += std::ssize(reader.read(entry.first).bytes());
      EXPECT_EQ(bytes, 3 * 2 * 4 + 5 * 2);
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::kInput);
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 250);
}

TEST_F(Folders, AnIndexMustAgreeWithItsShards) {
  write_model(model_, tiny_config(), {{"a", random_normal({4}, 1)}, {"b", random_normal({4}, 2)}},
              1);
  const std::string first = "model-00001-of-00002.safetensors";
  const auto open_with = [&](const std::string& b_file) {
    const Json map = Json::object({{"a", first}, {"b", b_file}});
    put_file(model_ / kIndexFile, Json::object({{"weight_map", map}}).dump());
    const Checkpoint checkpoint(model_);
  };
  EXPECT_TRUE(refuses([&] { open_with(first); }, {"`b`", "does not hold it"}));
  EXPECT_TRUE(refuses([&] { open_with("gone.safetensors"); }, {"gone.safetensors is missing"}));
  EXPECT_TRUE(refuses([&] { open_with("../model/" + first); }, {"own folder"}));
  fs::copy_file(model_ / first, model_ / "twin.safetensors");
  EXPECT_TRUE(refuses([&] { open_with("twin.safetensors"); }, {"`a` is also in twin"}));
}

}  // namespace
}  // namespace burnish
