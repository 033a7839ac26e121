#include <set>

#include "base/random.h"
#include "burnish/error.h"
#include "data/id_lines.h"
#include "data/sampling.h"
#include "data/token_set.h"
#include "io/tensor_file.h"
#include "support.h"

namespace burnish {
namespace {

void admit_all(Sample& /*row*/, int64_t /*index*/) {}

struct ListedRows final : SampleSource {
  explicit ListedRows(Samples rows, bool continuous = false)
      : rows(std::move(rows)), continuous(continuous) {}

  [[nodiscard]] std::optional<int64_t> count() const override {
    return streams ? std::nullopt : std::optional(std::ssize(rows));
  }
  [[nodiscard]] bool is_continuous() const override { return continuous; }
  [[nodiscard]] std::string place(int64_t /*index*/) const override { return ""; }
  Samples take(std::span<const int64_t> indices) override {
    Samples result;
    for (const int64_t index : indices) {
      if (index < std::ssize(rows)) result.push_back(rows[index]);
    }
    taken += std::ssize(result);
    return result;
  }

  Samples rows;
  bool continuous;
  bool streams = false;
  int64_t taken = 0;
};

DrawnSamples draw(ListedRows source, const SampleDemand& demand) {
  return draw_samples(source, demand, admit_all);
}

class IdFile : public testing::Test {
 protected:
  DrawnSamples read(const std::string& text) {
    put_file(file_, text);
    IdLines lines(file_, /*vocabulary=*/100);
    return draw_samples(lines, {1000, 1000}, admit_all);
  }

  TemporaryFolder folder_;
  fs::path file_ = folder_.path() / "rows.jsonl";
};

TEST_F(IdFile, RandomRowsSurviveEveryWayOfSavingThem) {
  Random random(1);
  for (int trial = 0; trial < 48; ++trial) {
    const std::string end = trial % 2 == 0 ? "\n" : "\r\n";
    std::string text = trial % 3 == 0 ? "\xEF\xBB\xBF" : "";
    Samples rows(1 + random.below(4));
    for (Sample& row : rows) {
      row.resize(1 + random.below(9));
      for (int32_t& id : row) id = static_cast<int32_t>(random.below(100));
      if (random.below(3) == 0) text += " \t" + end;
      text += Json::object({{"id", "[{"}, {"input_ids", Json::array_of(row)}}).dump() + end;
    }
    if (trial % 4 < 2) text.resize(text.size() - end.size());
    EXPECT_EQ(read(text).samples, rows) << text;
    EXPECT_TRUE(IdLines::suits(file_));
  }
}

TEST_F(IdFile, PaddingIsDroppedAndEmptyRowsAreCounted) {
  const DrawnSamples set =
      read(R"({"input_ids": [0, 5, 6, 0], "attention_mask": [0, 1, 1, 0], "labels": [0, -100, 6, 0]}
                               {"input_ids": []})");
  EXPECT_EQ(set.samples, (Samples{{5, 6}}));
  EXPECT_EQ(set.empty_samples, 1);
  EXPECT_EQ(set.samples[0].labelled, (std::vector<uint8_t>{0, 1}));
}

TEST_F(IdFile, ABadRowIsNamedByItsLine) {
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

TEST_F(IdFile, ADamagedFileGivesValidIdsOrIsRefused) {
  const std::string sound = "{\"input_ids\": [1, 22, 3]}\n{\"input_ids\": [44]}\n";
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string damaged = sound;
    damaged[random.below(std::ssize(sound))] = "09-e.[]{}\"\\\n\xff"[random.below(14)];
    try {
      for (const Sample& row : read(damaged).samples) {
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
    const Sample ids = {7, 8, 9};
    TensorFileWriter writer(
        folder.path() / "set",
        {{"input_ids", DType::kI32, {3}}, {"row_offsets", DType::kI64, {std::ssize(offsets)}}},
        {{"burnish_token_set", version}});
    writer.write("input_ids", 0, std::as_bytes(std::span(ids)));
    writer.write("row_offsets", 0, std::as_bytes(std::span(offsets)));
    return TokenSet(folder.path() / "set").take_all();
  };
  EXPECT_EQ(read("1", {0, 1, 1, 3}), (Samples{{7}, {}, {8, 9}}));
  EXPECT_TRUE(refuses([&] { read("2", {0, 3}); }, {"/set", "version 1"}));
  for (const std::vector<int64_t>& offsets : {std::vector<int64_t>{}, {1, 3}, {0, 4}, {0, 9, 3}}) {
    EXPECT_TRUE(refuses([&] { read("1", offsets); }, {"row_offsets"}));
  }
}

TEST(Sampling, TextIsSplitWithoutLossAndOtherRowsAreCutAndCounted) {
  const Samples rows = {{1, 2, 3, 4, 5}, {6}};
  EXPECT_EQ(draw(ListedRows(rows, true), {9, 2}).samples, (Samples{{1, 2}, {3, 4}, {5}, {6}}));
  EXPECT_EQ(draw(ListedRows(rows), {.samples = 9, .length = 4, .concatenates = true}).samples,
            (Samples{{1, 2, 3, 4}, {5, 6}}));
  Samples whole = rows;
  const Cuts cuts = truncate_samples(whole, {2, 9});
  EXPECT_EQ(whole, (Samples{{1, 2}, {6}}));
  EXPECT_EQ(std::pair(cuts.samples, cuts.tokens), (std::pair<int64_t, int64_t>(1, 3)));
}

TEST(Sampling, ACutNeverFallsInsideAnImage) {
  Sample row(20);
  row.images = {{.tokens = {2, 5}}, {.tokens = {8, 11}}, {.tokens = {12, 15}, .continues = true}};
  for (int64_t limit = 1; limit <= 20; ++limit) {
    Samples rows = {row};
    const Cuts cuts = truncate_samples(rows, {limit, limit});
    const int64_t expected = limit > 2 && limit < 5 ? 2 : (limit > 8 && limit < 15 ? 8 : limit);
    EXPECT_EQ(std::ssize(rows[0]), expected);
    EXPECT_EQ(cuts.images, limit < 5 ? 2 : (limit < 15 ? 1 : 0));
    EXPECT_EQ(rows[0].images.size(), limit < 5 ? 0 : (limit < 15 ? 1 : 3));
  }
  Samples rows = {row};
  EXPECT_EQ(truncate_samples(rows, {9, 99}).tokens, 2);  // Of its 11 tokens of text.
}

TEST(Predictions, LeaveOutImagesAndInTrainingWhatHasNoLabel) {
  Samples rows = {{1, 2, 3, 4}, {5, 6, 7}};
  rows[0].images = {{.tokens = {1, 3}}};
  rows[1].labelled = {0, 0, 1};
  EXPECT_EQ(Predictions(rows, Predictions::kScoring).targets, (std::vector{4, 6, 7}));
  EXPECT_EQ(Predictions(rows, Predictions::kTraining).rows, (std::vector{2, 5}));
}

Samples numbered_rows(int32_t count) {
  Samples rows;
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
    const Split split = split_samples(draw(ListedRows(numbered_rows(test.rows)), {140, 2, 0, 0}),
                                      test.samples, 8, 2);
    EXPECT_EQ(split.calibration.size(), test.calibration) << test.rows;
    EXPECT_EQ(split.evaluation.size(), test.evaluation) << test.rows;
    std::set<Sample> all(split.calibration.begin(), split.calibration.end());
    all.insert(split.evaluation.begin(), split.evaluation.end());
    EXPECT_EQ(all.size(), test.calibration + test.evaluation);
  }
}

TEST(Sampling, ARepeatOfACalibrationRowIsNotEvaluatedOn) {
  const DrawnSamples drawn{{{1, 2, 3}, {1, 2, 4}}, {0, 1}};
  EXPECT_TRUE(split_samples(drawn, 1, 8, /*length=*/2).evaluation.empty());
  EXPECT_EQ(split_samples(drawn, 1, 8, /*length=*/3).evaluation.size(), 1);
}

TEST(Drawing, TakesFewMoreRowsThanItNeedsAndMakesUpForEmptyOnes) {
  for (const bool streams : {false, true}) {
    ListedRows source(numbered_rows(9000));
    source.streams = streams;
    for (size_t i = 0; i < source.rows.size(); i += 3) source.rows[i].clear();
    const DrawnSamples drawn = draw_samples(source, {100, 2, 0, 1}, admit_all);
    EXPECT_GE(drawn.samples.size(), 100);
    EXPECT_LT(source.taken, 200);
    EXPECT_EQ(drawn.empty_samples + std::ssize(drawn.samples), source.taken);
    EXPECT_EQ(drawn.samples.back()[0] < 200, streams);
    EXPECT_EQ(draw_samples(source, {9999, 2}, admit_all).total, 6000);
  }
}

TEST(Drawing, ALotteryGivesEachIndexOnceAndEachAsOftenFirst) {
  std::array<int, 5> firsts{};
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    std::vector<int64_t> indices = IndexSampler(5, seed).draw(9);
    ++firsts[indices[0]];
    std::sort(indices.begin(), indices.end());
    ASSERT_EQ(indices, (std::vector<int64_t>{0, 1, 2, 3, 4}));
  }
  for (const int count : firsts) EXPECT_NEAR(count, 200, 50);
}

TEST(Sampling, TheSeedAloneDecidesTheChoice) {
  const auto choose = [](int64_t evaluation, uint64_t seed) {
    return split_samples(draw(ListedRows(numbered_rows(500)), {16 + evaluation, 2, 0, seed}), 16,
                         evaluation, 2)
        .calibration;
  };
  EXPECT_EQ(choose(8, 1), choose(0, 1));
  EXPECT_NE(choose(8, 1), choose(8, 2));
}

}  // namespace
}  // namespace burnish
