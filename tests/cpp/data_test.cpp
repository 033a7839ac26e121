#include <set>

#include "base/random.h"
#include "burnish/error.h"
#include "checkpoint/safetensors.h"
#include "data/sampling.h"
#include "support.h"

namespace burnish {
namespace {

class IdLines : public testing::Test {
 protected:
  TokenSet read(const std::string& text) {
    put_file(file_, text);
    return read_id_lines(file_, /*vocabulary=*/100);
  }

  TemporaryFolder folder_;
  fs::path file_ = folder_.path() / "rows.jsonl";
};

TEST_F(IdLines, RandomRowsSurviveEveryWayOfSavingThem) {
  Random random(1);
  for (int trial = 0; trial < 48; ++trial) {
    const std::string end = trial % 2 == 0 ? "\n" : "\r\n";
    std::string text = trial % 3 == 0 ? "\xEF\xBB\xBF" : "";
    TokenRows rows(1 + random.below(4));
    for (TokenRow& row : rows) {
      row.resize(1 + random.below(9));
      for (int32_t& id : row) id = static_cast<int32_t>(random.below(100));
      if (random.below(3) == 0) text += " \t" + end;
      text += Json::object({{"id", "[{"}, {"input_ids", Json::array_of(row)}}).dump() + end;
    }
    if (trial % 4 < 2) text.resize(text.size() - end.size());
    EXPECT_EQ(read(text).rows, rows) << text;
    EXPECT_TRUE(holds_id_lines(file_));
  }
}

TEST_F(IdLines, PaddingIsDroppedAndEmptyRowsAreCounted) {
  const TokenSet set = read(R"({"input_ids": [0, 5, 6, 0], "attention_mask": [0, 1, 1, 0]}
                               {"input_ids": []})");
  EXPECT_EQ(set.rows, (TokenRows{{5, 6}}));
  EXPECT_EQ(set.empty_rows, 1);
}

TEST_F(IdLines, ABadRowIsNamedByItsLine) {
  for (const auto& [line, reason] : std::map<std::string, std::string>{
           {R"({"input_ids": [100]})", "token 100 is outside"},
           {R"({"input_ids": [-1]})", "token -1 is outside"},
           {R"({"input_ids": [4294967297]})", "token 4294967297 is outside"},
           {R"({"input_ids": [1, 2.5]})", "`input_ids[1]` is 2.5"},
           {R"({"input_ids": "1 2"})", "expected a list"},
           {R"({"text": "hello"})", "`input_ids` is missing"},
           {R"({"input_ids": [1], "attention_mask": [1, 1]})", "one for each id"},
           {R"({"input_ids": [1)", "not valid JSON"}}) {
    const std::string text = "{\"input_ids\": [1]}\n\n" + line;
    EXPECT_TRUE(refuses([&] { read(text); }, {"rows.jsonl line 3", reason}));
  }
}

TEST_F(IdLines, ADamagedFileGivesValidIdsOrIsRefused) {
  const std::string sound = "{\"input_ids\": [1, 22, 3]}\n{\"input_ids\": [44]}\n";
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string damaged = sound;
    damaged[random.below(std::ssize(sound))] = "09-e.[]{}\"\\\n\xff"[random.below(14)];
    try {
      for (const TokenRow& row : read(damaged).rows) {
        for (const int32_t id : row) EXPECT_TRUE(id >= 0 && id < 100) << damaged;
      }
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::kInput);
    }
  }
}

TEST(TokenSetFile, IsReadOnlyIfItsVersionAndOffsetsAreSound) {
  const auto read = [](const std::string& version, const std::vector<int64_t>& offsets) {
    const TemporaryFolder folder;
    const TokenRow ids = {7, 8, 9};
    SafetensorsWriter writer(
        folder.path() / "set",
        {{"input_ids", DType::kI32, {3}}, {"row_offsets", DType::kI64, {std::ssize(offsets)}}},
        {{"burnish_token_set", version}});
    writer.write("input_ids", 0, std::as_bytes(std::span(ids)));
    writer.write("row_offsets", 0, std::as_bytes(std::span(offsets)));
    return read_token_set(folder.path() / "set", "data.txt", 10);
  };
  EXPECT_EQ(read("1", {0, 1, 1, 3}).rows, (TokenRows{{7}, {8, 9}}));
  EXPECT_TRUE(refuses([&] { read("2", {0, 3}); }, {"data.txt", "version 1"}));
  for (const std::vector<int64_t>& offsets : {std::vector<int64_t>{}, {1, 3}, {0, 4}, {0, 9, 3}}) {
    EXPECT_TRUE(refuses([&] { read("1", offsets); }, {"row_offsets"}));
  }
}

TEST(Sampling, TextIsSplitWithoutLossAndOtherRowsAreCutAndCounted) {
  const TokenRows rows = {{1, 2, 3, 4, 5}, {6}};
  EXPECT_EQ(into_rows({.rows = rows, .continuous = true}, 2),
            (TokenRows{{1, 2}, {3, 4}, {5}, {6}}));
  TokenRows whole = into_rows({.rows = rows}, 2);
  const Cuts cuts = cut_rows(whole, 2);
  EXPECT_EQ(whole, (TokenRows{{1, 2}, {6}}));
  EXPECT_EQ(std::pair(cuts.rows, cuts.tokens), (std::pair<int64_t, int64_t>(1, 3)));
}

TokenRows numbered_rows(int32_t count) {
  TokenRows rows;
  for (int32_t i = 0; i < count; ++i) rows.push_back({i, i});
  return rows;
}

TEST(Sampling, TheTwoSetsAreDisjointAndOfTheStatedSizes) {
  struct Case {
    int32_t rows;
    std::optional<int64_t> samples;
    size_t calibration;
    size_t evaluation;
  };
  for (const Case& test : std::vector<Case>{{500, {}, 128, 8},
                                            {130, {}, 122, 8},
                                            {9, {}, 7, 2},
                                            {1, {}, 1, 0},
                                            {32, 32, 32, 0},
                                            {32, 30, 30, 2},
                                            {5, 64, 5, 0},
                                            {20, 0, 0, 8}}) {
    const Split split = split_rows(numbered_rows(test.rows), test.samples, 8, 2, 0);
    EXPECT_EQ(split.calibration.size(), test.calibration) << test.rows;
    EXPECT_EQ(split.evaluation.size(), test.evaluation) << test.rows;
    std::set<TokenRow> all(split.calibration.begin(), split.calibration.end());
    all.insert(split.evaluation.begin(), split.evaluation.end());
    EXPECT_EQ(all.size(), test.calibration + test.evaluation);
  }
}

TEST(Sampling, ARepeatOfACalibrationRowIsNotEvaluatedOn) {
  EXPECT_TRUE(split_rows({{1, 2, 3}, {1, 2, 4}}, 1, 8, /*length=*/2, 0).evaluation.empty());
  EXPECT_EQ(split_rows({{1, 2, 3}, {1, 2, 4}}, 1, 8, /*length=*/3, 0).evaluation.size(), 1);
}

TEST(Sampling, TheSeedAloneDecidesTheChoice) {
  const auto choose = [](int64_t evaluation, uint64_t seed) {
    return split_rows(numbered_rows(500), 16, evaluation, 2, seed).calibration;
  };
  EXPECT_EQ(choose(8, 1), choose(0, 1));
  EXPECT_NE(choose(8, 1), choose(8, 2));
}

}  // namespace
}  // namespace burnish
