// The parser of adapter configs, and reading merged tensors. tests/python compares with peft
// itself.

#include "base/error.h"
#include "base/random.h"
#include "base/threads.h"
#include "model/adapters/merge.h"
#include "support.h"

namespace burnish {
namespace {

AdapterConfig parse_adapter(const std::string& members) {
  return {R"({"peft_type": "LORA", )" + members + "}", "adapter_config.json"};
}

template <typename T>
const T& pick_one(Random& random, const std::vector<T>& items) {
  return items[random.below(std::ssize(items))];
}

TEST(AdapterConfig, TheFirstPatternInTheFileThatEndsANameGivesItsRankAndAlpha) {
  const std::string name = "model.layers.11.self_attn.q_proj";
  // Each pattern as JSON text, and whether it matches that name.
  std::vector<std::pair<std::string, bool>> patterns = {{"q_proj", true},
                                                        {"self_attn.q_proj", true},
                                                        {name, true},
                                                        {R"(.*\\.q_proj)", true},
                                                        {"k_proj|q_proj", true},
                                                        {R"(layers\\.\\d+\\..*)", true},
                                                        {"^model.*", true},
                                                        {"proj", false},
                                                        {"self_attn", false},
                                                        {"^q_proj", false},
                                                        {"1.self_attn.q_proj", false}};
  Random random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const auto draw = [&](int64_t& expected) {
      random.shuffle(patterns);
      std::string text;
      for (int64_t i = random.below(5); i-- > 0;) {
        const int64_t value = 1 + random.below(64);
        text.insert(
            0, fmt::format("\"{}\": {}{}", patterns[i].first, value, text.empty() ? "" : ",\n"));
        if (patterns[i].second) expected = value;
      }
      return "{" + text + "}";
    };
    int64_t rank = 100;
    int64_t alpha = 200;
    const std::string ranks = draw(rank);
    const std::string alphas = draw(alpha);
    const bool rslora = random.below(2) == 0;
    const std::string text = fmt::format(
        R"("r": 100, "lora_alpha": 200, "use_rslora": {}, "rank_pattern": {}, "alpha_pattern": {})",
        rslora, ranks, alphas);
    const AdapterConfig config = parse_adapter(text);
    EXPECT_EQ(config.rank_of(name), rank) << text;
    EXPECT_DOUBLE_EQ(config.scale_of(name),
                     static_cast<double>(alpha) / std::pow(rank, rslora ? 0.5 : 1))
        << text;
  }
}

TEST(AdapterConfig, AnUnknownOptionIsRefusedOnlyIfItIsSet) {
  for (const char* unset : {"null", "false", "[]", "{}"})
    EXPECT_EQ(parse_adapter(fmt::format(R"("r": 3, "use_next": {})", unset)).rank_of("x"), 3);
  for (const char* set : {"true", "0", "\"on\"", "[1]", R"({"a": 1})"}) {
    EXPECT_TRUE(
        refuses([&] { parse_adapter(fmt::format(R"("use_next": {})", set)); }, {"use_next"}));
  }
}

TEST(AdapterConfig, AnyTextIsRefusedByTheFilesNameOrGivesAFiniteScale) {
  const std::vector<std::string> keys = {"r",
                                         "lora_alpha",
                                         "rank_pattern",
                                         "alpha_pattern",
                                         "use_dora",
                                         "use_rslora",
                                         "peft_version",
                                         "init_lora_weights",
                                         "modules_to_save",
                                         "target_parameters",
                                         "trainable_token_indices",
                                         "revision",
                                         "base_model_name_or_path",
                                         "layer_replication",
                                         "peft_type"};
  const std::vector<std::string> values = {"null",
                                           "true",
                                           "false",
                                           "0",
                                           "-1",
                                           "4",
                                           "1e300",
                                           "NaN",
                                           "2.5",
                                           "\"\"",
                                           "\"eva\"",
                                           "\"0.19\"",
                                           "[]",
                                           "[1, 2]",
                                           "[-1]",
                                           "[\"a\"]",
                                           "[[0, 1]]",
                                           "{}",
                                           R"({"a": 2, "b": 3})",
                                           R"({"(": 1})",
                                           R"({"a": 0})",
                                           R"({"a": [1]})",
                                           R"({"a": 1, "a": 2, "b": 1})",
                                           "99999999999999999999"};
  Random random(2);
  int accepted = 0;
  constexpr int kTrials = 3000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string text = R"("bias": "none")";
    for (int64_t i = random.below(4); i-- > 0;)
      text += fmt::format(", \"{}\": {}", pick_one(random, keys), pick_one(random, values));
    if (random.below(4) == 0)
      text[random.below(std::ssize(text))] = static_cast<char>(random.below(256));
    try {
      const AdapterConfig config = parse_adapter(text);
      EXPECT_GE(config.rank_of("x.a"), 1) << text;
      EXPECT_TRUE(std::isfinite(static_cast<float>(config.scale_of("x.a")))) << text;
      ++accepted;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::kInput) << text;
      EXPECT_TRUE(std::string_view(error.what()).starts_with("adapter_config.json"))
          << error.what();
    }
  }
  EXPECT_GT(accepted, kTrials / 10);
  EXPECT_LT(accepted, kTrials * 9 / 10);
}

// DoRA scales the rows of a linear layer and the columns of an embedding, which takes two paths.
TEST(MergedTensors, ValuesDependNeitherOnHowReadsAreCutNorOnThreads) {
  constexpr int64_t kRows = 701;
  constexpr int64_t kColumns = 397;
  constexpr int64_t kRank = 5;
  const TemporaryFolder scratch;
  const fs::path folder = scratch.path() / "adapter";
  write_model(folder, Json::object({}),
              {{"linear.lora_A.weight", random_normal({kRank, kColumns}, 1)},
               {"linear.lora_B.weight", random_normal({kRows, kRank}, 2)},
               {"linear.lora_magnitude_vector", random_normal({kRows}, 3)},
               {"table.lora_embedding_A", random_normal({kRank, kRows}, 4)},
               {"table.lora_embedding_B", random_normal({kColumns, kRank}, 5)},
               {"table.lora_magnitude_vector", random_normal({kColumns}, 6)}});
  fs::rename(folder / kWeightsFile, folder / kAdapterWeightsFile);
  put_file(folder / kAdapterConfigFile, R"({"peft_type": "LORA", "r": 5, "use_dora": true})");
  write_model(scratch.path() / "base", Json::object({}),
              {{"linear.weight", random_normal({kRows, kColumns}, 7)},
               {"table.weight", random_normal({kRows, kColumns}, 8)}});
  const auto merge = [&](Backend& backend) {
    Log log;
    return merge_adapter(backend, Checkpoint(scratch.path() / "base"), Adapter(folder), folder, log)
        .checkpoint;
  };
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  const std::unique_ptr<Backend> reference = make_reference_backend();
  Random random(3);
  for (const char* name : {"linear.weight", "table.weight"}) {
    Tensor whole;
    run_with_threads(1, [&] { whole = merge(*backend).read(name); });
    EXPECT_TRUE(near(whole, merge(*reference).read(name)));

    const Tensor pieces(DType::kF32, {kRows, kColumns});
    std::vector<int64_t> cuts = {0};
    while (cuts.back() < std::ssize(pieces.bytes())) {
      const int64_t size = 1 + random.below(int64_t{1} << random.below(17));
      cuts.push_back(std::min(cuts.back() + size, std::ssize(pieces.bytes())));
    }
    run_with_threads(4, [&] {
      const Checkpoint merged = merge(*backend);
      parallel_for(std::ssize(cuts) - 1, 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i)
          merged.read(name, cuts[i], pieces.bytes().subspan(cuts[i], cuts[i + 1] - cuts[i]));
      });
    });
    EXPECT_TRUE(same_bits(pieces, whole)) << name;
  }
}

}  // namespace
}  // namespace burnish
