// What the readers' limits count, and input that once got past a reader. That each limit refuses is
// in test_limits.py.

#include <fmt/format.h>

#include <array>

#include "base/json_extent.h"
#include "burnish/sparse.h"
#include "data/id_lines.h"
#include "model/families/family.h"
#include "pipeline/resume/job_state.h"
#include "quant/names/selector.h"
#include "recipe/grammar.h"
#include "support.h"

namespace burnish {
namespace {

TEST(JsonExtent, CountsValuesAndNotWhatStringsHold) {
  const JsonExtent extent(R"({"a": [1, [], [ ], [2]], "b,": "\\", "c": {"d": "\"[{:,"}})");
  EXPECT_EQ(extent.depth, 3);
  EXPECT_EQ(extent.values, 3 + 4 + 1 + 1);
  EXPECT_EQ(extent.most_keys, 3);
}

TEST(JsonExtent, StrayClosingBracketsMakeNoRoom) { EXPECT_EQ(JsonExtent("]]]:[[").depth, 2); }

TEST(Json, ALongKeyIsNotCopiedIntoEveryPlaceBelowIt) {
  std::string key = "a";
  while (key.size() < 10'000) key += "é";
  const Json value = Json::parse("{\"" + key + "\": [0]}", "f")[key].items()[0];
  EXPECT_EQ(value.place(), "f: `" + key.substr(0, 255) + "...[0]`");
}

TEST(Yaml, AStrayCommaIsRefusedAndNotReadForEver) {
  for (const char* text : {",", "[a],", "a: 1\n---\n,"})
    EXPECT_TRUE(refuses([&] { Json::parse_yaml(text, "f"); }, {"not valid YAML"})) << text;
}

TEST(Yaml, OnlyEmptyDocumentsMayFollowTheFirst) {
  EXPECT_EQ(Json::parse_yaml("a: 1\n---\n---\n", "f").dump(), R"({"a":1})");
  EXPECT_TRUE(refuses([] { Json::parse_yaml("a: 1\n---\nb: 2", "f"); }, {"line 3", "second"}));
}

// Each tries all 2^13 ways to skip letters, and fails.
Selector slow_pattern(int number) {
  return Selector(fmt::format("re:(?:.?){{13}}[{}!][!?]", number));
}

TEST(MatchBudget, IsForEachNameAndSharedByItsPatterns) {
  const MatchBudget budget;
  const auto match_all = [&](int count, const std::string& name) {
    for (int i = 0; i < count; ++i) {
      Selector pattern = slow_pattern(i);
      pattern.set_budget(budget);
      EXPECT_FALSE(pattern.matches(name, ""));
    }
  };
  for (int i = 0; i < 20; ++i) match_all(1, fmt::format("model.layers.{}.mlp", i));
  EXPECT_TRUE(refuses([&] { match_all(20, "model.layers.x.mlp"); }, {"100,000 steps"}));
}

TEST(MatchBudget, ChargesOnceForAMatchAndNothingForAFastOne) {
  const Selector slow = slow_pattern(0);
  for (int i = 0; i < 20; ++i) EXPECT_FALSE(slow.matches("model.layers.0.mlp", ""));
  const MatchBudget budget;
  for (int i = 0; i < 10'000; ++i) {
    Selector fast("re:.*layers.*mlp.*(gate|up)_proj$");
    fast.set_budget(budget);
    ASSERT_TRUE(fast.matches("model.language_model.layers.60.mlp.experts.383.up_proj", ""));
  }
}

TEST(MatchBudget, IsNotSpentOnSearchingFromEveryStart) {
  std::string patterns = "['.*?down', '.*up|gate'";
  for (int i = 0; i < 100; ++i) patterns += fmt::format(", '.*x[{}!][!?]'", i);
  const std::string stem(120, 'a');
  const std::vector<sparse::Parameter> parameters = {
      {stem + ".up", {2, 2}}, {stem + ".q", {2, 2}}, {"a.gate", {2, 2}}, {"a.down", {2, 2}}};
  EXPECT_EQ(sparse::select(patterns + "]", parameters)[0].parameters,
            (std::vector<size_t>{0, 2, 3}));
}

// GCC 12 frees a member in bare braces twice when a later one throws, which ends the process.
TEST(Readers, ARefusalMidwayThroughAnInitialiserFreesEachPartOnce) {
  const auto named = [](std::string_view part) { return part == "language_model.model."; };
  const auto refuses_with = [&](const Json& config, const char* key) {
    return refuses([&] { describe_model(Config{config.with(key, "x"), named}); }, {key});
  };
  EXPECT_TRUE(refuses_with(tiny_config(), "tie_word_embeddings"));
  EXPECT_TRUE(refuses_with(tiny_config().with("model_type", "gpt_neox"), "use_parallel_residual"));
  EXPECT_TRUE(
      refuses_with(tiny_config().with("model_type", "qwen3_next"), "linear_conv_kernel_dim"));
  Log log;
  const char* recipe = "a_modifiers: {QuIPModifier: {transform_config: {x: 1}}}";
  EXPECT_TRUE(refuses([&] { parse_recipe(recipe, "a.yaml", log); }, {"`x`"}));
}

class Files : public testing::Test {
 protected:
  TemporaryFolder folder_;
  fs::path file_ = folder_.path() / kWeightsFile;
};

TEST_F(Files, BracesInMetadataAreNotTensors) {
  const Metadata metadata = {{"a", std::string(Container::kMaxTensors + 10, '{')}};
  TensorFileWriter(file_, {}, metadata).finish();
  EXPECT_EQ(TensorFileReader(file_).metadata(), metadata);
}

TEST_F(Files, AnIndexNamesOnlyFilesThatCouldBeBesideIt) {
  TensorFileWriter(folder_.path() / "a", {{"x", DType::kU8, {0}}}, {}).finish();
  for (const std::string& name : {std::string(256, 'a'), std::string("a\0b", 3), std::string()}) {
    put_file(folder_.path() / kIndexFile,
             Json::object({{"weight_map", Json::object({{"x", name}})}}).dump());
    EXPECT_TRUE(refuses([&] { Checkpoint(folder_.path(), Json::object({})); }, {"own folder"}));
  }
}

TEST_F(Files, TalliesCannotHaveAFileReadManyTimes) {
  put_file(file_, std::string(16, '\0'));
  const WrittenRange half = {0, 8, 8, 0};
  EXPECT_TRUE(is_intact(File::open(file_), std::array{half, WrittenRange{8, 8, 8, 0}}));
  EXPECT_FALSE(is_intact(File::open(file_), std::array{half, half, half}));
}

TEST_F(Files, AJobsStateWithAnImpossibleTallyIsDamaged) {
  const std::vector<WrittenRangesByFile> cases = {{{"a", {{0, 8, 9, 0}}}},
                                                  {{"a", {{0, 8, -1, 0}}}},
                                                  {{"a", {{-1, 8, 0, 0}}}},
                                                  {{"..", {{0, 8, 8, 0}}}}};
  for (const WrittenRangesByFile& files : cases) {
    fs::remove(file_);
    write_job_state(file_, {.files = files}, {}, [](const Tensor& x) { return x; });
    EXPECT_TRUE(refuses([&] { std::ignore = SavedJob(file_).state(); }, {"is damaged"}));
  }
}

TEST_F(Files, LinesOfIdsAreFoundWhereverAReadEnds) {
  constexpr int kRead = 1 << 20;
  for (const int length : {kRead - 1, kRead, kRead + 1, 5 * kRead}) {
    std::string first = R"({"input_ids": [1]})";
    first.resize(length, ' ');
    put_file(file_, first + "\n\n" + R"({"input_ids": [2, 3]})");
    IdLines lines(file_, 10);
    ASSERT_EQ(lines.count(), 2);
    EXPECT_EQ(lines.take(std::array<int64_t, 2>{0, 1}), (Samples{{1}, {2, 3}}));
    EXPECT_TRUE(lines.place(1).ends_with("line 3"));
  }
}

}  // namespace
}  // namespace burnish
