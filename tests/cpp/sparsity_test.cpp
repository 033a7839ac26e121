// Cerebras' sparsity interface: configs, schedules, masks, and the optimizer that they wrap.

#include <numeric>

#include "base/random.h"
#include "burnish/error.h"
#include "ops/ops.h"
#include "support.h"
#include "training/optimizer.h"
#include "training/sparsity/config.h"

namespace burnish {
namespace {

Json yaml(const std::string& text) { return Json::parse_yaml(text, "config.yaml"); }

std::vector<sparse::Parameter> parameters() {
  return {{"embed_tokens.weight", {8, 8}}, {"fc.0.weight", {4, 8}}, {"fc.0.bias", {4}},
          {"fc.1.weight", {6, 4}},         {"norm.weight", {4, 4}}, {"fixed.weight", {4, 4}, true}};
}

std::vector<MaskGroup> groups_of(const std::string& text,
                                 const std::vector<sparse::Parameter>& all = parameters()) {
  Log log;
  return read_mask_groups(yaml(text), all, {}, 0, log);
}

using Members = std::vector<std::vector<size_t>>;
Members members_of(const std::string& text) {
  Members members;
  for (const MaskGroup& group : groups_of(text)) members.push_back(group.members);
  return members;
}

TEST(SparsityConfig, PatternsReplaceTheFilterAndTheFirstThatMatchesWins) {
  const std::string block = "type: static\nsparsity: 0.5\n";
  EXPECT_EQ(members_of(block), (Members{{1, 3}}));
  EXPECT_EQ(members_of(block + "param_name_patterns: 0\\."), (Members{{1, 2}}));
  EXPECT_EQ(members_of(block + "param_name_patterns: [norm, absent, ^fc.1, fixed]"),
            (Members{{3, 4}}));
  EXPECT_EQ(members_of(block + "param_name_patterns: {fc.1: {sparsity: 0.1}, fc: }"),
            (Members{{3}, {1, 2}}));
  EXPECT_EQ(members_of("0.5"), (Members{{1, 3}}));
  EXPECT_EQ(
      members_of("[{sparsity: 0.1, param_filter: '*1.weight'}, {algorithm: SET, schedule: 0.5}]"),
      (Members{{3}, {1}}));
}

TEST(SparsityConfig, TheDefaultFilterSparesHuggingFacesEmbeddingsAndRouters) {
  for (const char* name :
       {"model.embed_tokens", "wte", "transformer.wpe", "gpt_neox.embed_in", "embed_out",
        "output_layer", "shared", "LM_HEAD", "a.mlp.gate", "a.block_sparse_moe.gate",
        "a.mlp.router", "a.mlp.shared_expert_gate", "a.LayerNorm", "pe_helper"}) {
    EXPECT_FALSE(sparse::default_filter({std::string(name) + ".weight", {4, 4}})) << name;
  }
  for (const char* name :
       {"a.mlp.gate_proj", "a.mlp.shared_expert.up_proj", "h.0.attn.c_attn", "0"})
    EXPECT_TRUE(sparse::default_filter({std::string(name) + ".weight", {4, 4}})) << name;
}

TEST(SparsityConfig, MistakesAreNamed) {
  const std::string set = "type: set\nsparsity: 0.5\n";
  const std::string rigl = "type: rigl\nsparsity: 0.5\nschedule: 2\n";
  for (const auto& [text, parts] : std::vector<std::pair<std::string, std::vector<std::string>>>{
           {"type: GMP", {"line 1", "GMP", "static, gmp, set, rigl"}},
           {"algorithm: prune", {"prune", "static, gmp"}},
           {"param_name_patterns: fc", {"`type` is missing"}},
           {set, {"`schedule` is missing"}},
           {set + "schedule: 0", {"line 3", "from 1"}},
           {set + "schedule: {freq: 2, start: 5, stop: 5}", {"`stop` is 5"}},
           {set + "schedule: {frequency: 2}", {"nearest is `freq`"}},
           {set + "schedule: 1\ndrop_fraction: {type: cosin}", {"line 4", "nearest is cosine"}},
           {set + "schedule: 1\ninit_method: zeros", {"random, topk, from_zeros, checkerboard"}},
           {set + "schedule: 1\nbalance_in_groups: 2", {"not a key"}},
           {set + "update: 1\nparam_name_patterns: fc", {"older", "newer"}},
           {"algorithm: set\nsparsity: 0.5\nschedule: 0.1", {"another name"}},
           {"type: gmp\nsparsity_schedule: []", {"line 2", "[step, sparsity]"}},
           {"type: gmp\nsparsity_schedule: [[0, 0.1], [3]]", {"[3]", "[step, sparsity]"}},
           {"type: gmp\nsparsity_schedule: [[0, 1.5]]", {"1.5", "from 0 to 1"}},
           {"type: gmp\nsparsity_schedule: [[2, 0.1], [2, 0.2]]", {"no other pair"}},
           {"type: gmp\nschedule: 1\nparam_name_patterns: {fc: {sparsity: 0.5}}", {"gradually"}},
           {"algorithm: gmp\nsparsity: 0.5", {"gradually"}},
           {"sparsity: 1", {"below 1"}},
           {"type: static\nsparsity: 0.5\nschedule: 3", {"never change"}},
           {rigl + "param_name_patterns: {fc: 0.5}", {"\"fc\"", "0.5", "list"}},
           {rigl + "param_name_patterns: {fc: , fc.0: }",
            {"\"fc.0\"", "no parameter", "first pattern"}},
           {rigl + "param_name_patterns: {conv: }", {"\"conv\"", "no parameter"}},
           {rigl + "param_name_patterns: conv", {"no parameter"}},
           {rigl + "param_name_patterns: 'fc)(x'", {"line 4", "not a regular expression"}},
           {rigl + "balance_out_groups: 4", {"fc.1.weight", "[6, 4]"}},
           {rigl + "balance_out_groups: 2\nbalance_in_groups: 2",
            {"balance_in_groups", "balance_out_groups"}}}) {
    EXPECT_TRUE(refuses([&, &text = text] { groups_of(text); }, parts)) << text;
  }
}

TEST(SparsityConfig, RandomBlocksAreReadOrRefusedAsInput) {
  const std::vector<std::string> keys = {"type",
                                         "algorithm",
                                         "sparsity",
                                         "schedule",
                                         "update",
                                         "sparsity_schedule",
                                         "init_method",
                                         "param_filter",
                                         "param_name_patterns",
                                         "drop_fraction",
                                         "balance_in_groups",
                                         "seed"};
  const std::vector<std::string> values = {"static",
                                           "gmp",
                                           "rigl",
                                           "0.5",
                                           "2",
                                           "-1",
                                           "null",
                                           "[]",
                                           "{}",
                                           "[1, 2]",
                                           "[[0, 0.5]]",
                                           "fc",
                                           "{freq: 3}",
                                           "{type: exp, init: 1, gamma: 1e9}",
                                           "{fc: {sparsity: [0.1]}}"};
  Random random(1);
  int accepted = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    std::map<std::string, std::string> entries = {
        {"type", "rigl"}, {"sparsity", "0.5"}, {"schedule", "2"}};
    for (int64_t i = random.below(3); i >= 0; --i)
      entries[keys[random.below(std::ssize(keys))]] = values[random.below(std::ssize(values))];
    std::string text;
    for (const auto& [key, value] : entries)
      text.append(key).append(": ").append(value).append("\n");
    try {
      Sparsifier(groups_of(text), parameters()).advance();
      ++accepted;
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("config.yaml")) << error.what();
    }
  }
  EXPECT_GT(accepted, 50);
}

TEST(Schedules, HaveTheirStatedValuesAndStayWithinZeroAndOne) {
  const auto value = [](const std::string& text, int64_t step) {
    return read_share(yaml(text), {})(step, step);
  };
  EXPECT_NEAR(value("{type: exp, init: 0, gamma: -0.01, final: 0.9}", 100), 0.568909, 1e-6);
  EXPECT_NEAR(value("{type: power, init: 0.5, beta: 0.99}", 100), 0.183016, 1e-6);
  EXPECT_NEAR(value("{type: cosine, init: 0.3, half_period: 1000}", 250), 0.256066, 1e-6);
  EXPECT_NEAR(value("{type: cubic, final: 0.8, start: 10, stop: 30}", 20), 0.7, 1e-9);
  EXPECT_EQ(value("{type: linear, init: 0.25, slope: 0.125}", 2), 0.5);
  EXPECT_EQ(value("{type: linear, init: 0.25, slope: 0.125}", 20), 1);
  EXPECT_EQ(value("{type: cycling, values: [0.25, 0.5]}", 3), 0.5);
  EXPECT_EQ(masks::kept_count(0.9, 4096), 409);
  EXPECT_EQ(masks::kept_count(0.8, 1000), 199);
}

TEST(Schedules, PairsKeepTheirStepsInAnyOrderAndACycleAdvancesOnceAnUpdate) {
  Sparsifier sparsifier(groups_of("type: gmp\nsparsity_schedule: [[3, 0.5], [1, 0.25]]"),
                        parameters());
  std::vector<double> targets;
  for (int step = 0; step < 5; ++step, sparsifier.advance())
    targets.push_back(sparsifier.is_due(1) ? sparsifier.target(0) : -1);
  EXPECT_EQ(targets, (std::vector<double>{-1, 0.25, -1, 0.5, -1}));
}

TEST(Masks, ACheckerboardShiftsByRowsAndBandsGetEqualShares) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  const auto first_mask = [&](const std::string& text, const Tensor& weight) {
    const Tensor mask = Sparsifier(groups_of(text + "\nparam_name_patterns: 0.w"), parameters())
                            .next_mask(*backend, 1, weight, masks::all_kept(*backend, {4, 8}), {});
    std::string picture;
    for (const std::byte kept : mask.bytes()) picture += kept == std::byte{0} ? '.' : '#';
    return picture;
  };
  const Tensor ramp(DType::kF32, {4, 8});
  std::iota(ramp.row<float>(0), ramp.row<float>(4), 1.0F);
  EXPECT_EQ(first_mask("type: static\nsparsity: 0.75\ninit_method: checkerboard", ramp),
            "...#...##...#....#...#....#...#.");
  const std::string rigl = "type: rigl\nsparsity: 0.75\nschedule: 1\ninit_method: topk\n";
  EXPECT_EQ(first_mask(rigl + "balance_out_groups: 2", ramp), "............####............####");
  EXPECT_EQ(first_mask(rigl + "balance_in_groups: 8", ramp), "........................########");
}

TEST(Masks, AnArrayWithNegativeLengthsOrAtAnOddAddressIsRefused) {
  std::array<float, 5> values{};
  EXPECT_NO_THROW(sparse::top_k({"F32", {2, 2}, values.data()}, 0.5));
  EXPECT_THROW(sparse::top_k({"F32", {-2, -2}, values.data()}, 0.5), Error);
  std::byte* odd = std::as_writable_bytes(std::span(values)).data() + 1;
  EXPECT_THROW(sparse::top_k({"F32", {2, 2}, odd}, 0.5), Error);
}

TEST(Masks, AUsersAlgorithmAndScheduleAreFoundByName) {
  sparse::Extensions extensions;
  extensions.algorithms["greatest"] = {[](const sparse::MaskRequest& request) {
    return sparse::top_k(request.weight, request.sparsity);
  }};
  extensions.schedules["steps"] = [](const std::string& options) {
    return [size = Json::parse(options, "")["size"].number()](int64_t step) {
      return size * static_cast<double>(step);
    };
  };
  sparse::Sparsifier sparsifier(
      "{type: greatest, schedule: [2], sparsity: {type: steps, size: 0.25}}", {{"w", {2, 2}}},
      extensions);
  sparsifier.advance();
  EXPECT_FALSE(sparsifier.is_due(0));
  sparsifier.advance();
  std::array<float, 4> weights = {-5, 1, -1, -2};
  std::array<bool, 4> all = {true, true, true, true};
  const Array weight{"F32", {2, 2}, weights.data()};
  sparse::apply_mask(sparsifier.next_mask(0, weight, {"BOOL", {2, 2}, all.data()}), weight);
  EXPECT_EQ(weights, (std::array<float, 4>{0, 1, -1, 0}));
  sparse::Sparsifier other("{type: static, sparsity: 0.5}", {{"v", {2, 2}}});
  EXPECT_TRUE(refuses([&] { other.restore(sparsifier.state()); }, {"param_names"}));
}

// A sparse linear student has to find the few entries of its teacher.
class SupportRecovery : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int64_t kSteps = 1000;

  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "This takes minutes without the optimiser.";
#endif
    const Tensor places = ops::keep_largest(*backend_, random_normal({64, 64}, 1), {}, 205);
    teacher_ = ops::masked(*backend_, random_normal({64, 64}, 2), places);
  }

  SparseOptimizer start() {
    const std::string moving = "schedule: {freq: 25, stop: 750}\n";
    const std::string growing =
        moving + "sparsity: 0.9\ndrop_fraction: {type: cosine, init: 0.3, half_period: 750}";
    const std::map<std::string, std::string> options = {
        {"static", "sparsity: 0.9"},
        {"set", growing},
        {"rigl", growing},
        {"gmp", moving + "sparsity: {type: cubic, final: 0.9, stop: 500}"}};
    const std::vector<sparse::Parameter> one = {{"weight", {64, 64}}};
    return {*backend_,
            {.kind = OptimizerSettings::kAdam, .max_gradient_norm = 0},
            {groups_of("type: " + GetParam() + "\n" + options.at(GetParam()), one), one},
            {ops::scale(*backend_, random_normal({64, 64}, 3), 0.02F)}};
  }

  void take_step(SparseOptimizer& optimizer) {
    const int64_t step = optimizer.sparsifier().step();
    const TrainedTensor& student = optimizer.tensors()[0];
    const Tensor x = random_normal({128, 64}, 100 + step);
    Tape tape(*backend_);
    tape.watch(student.weights, student.gradient);
    const Tensor y = ops::linear(ComputeContext(tape), x, student.weights, {});
    tape.add(y, ops::scale(*backend_,
                           ops::subtract(*backend_, y, ops::linear(*backend_, x, teacher_, {})),
                           2.0F / (128 * 64)));
    tape.run_backward();
    optimizer.step(0.02 * std::min(1.0, static_cast<double>(kSteps - step) / 250),
                   optimizer.gradient_norm());
  }

  void expect_exact(const TrainedTensor& student, const Tensor& last_mask, int64_t step) {
    const bool updates = GetParam() != "static" && step % 25 == 0 && step < 750;
    if (updates) {
      const double left = std::pow(1 - std::min(static_cast<double>(step) / 500, 1.0), 3);
      const int64_t kept =
          GetParam() == "gmp"
              ? static_cast<int64_t>(static_cast<float>(1 - (0.9 - 0.9 * left)) * 4096)
              : 409;
      ASSERT_EQ(ops::count_nonzeros(*backend_, student.mask), kept) << step;
    } else {
      ASSERT_TRUE(same_bits(student.mask, last_mask)) << step;
    }
    for (const Tensor& x : {student.weights, student.first, student.second})
      ASSERT_TRUE(same_bits(x, ops::masked(*backend_, x, student.mask))) << step;
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend();
  Tensor teacher_;
};

TEST_P(SupportRecovery, EachAlgorithmEndsWhereItShouldAndResumesBitForBit) {
  SparseOptimizer optimizer = start();
  SparseOptimizer resumed = start();
  const TrainedTensor& student = optimizer.tensors()[0];
  const TrainedTensor& copy = resumed.tensors()[0];
  for (int64_t step = 1; step <= kSteps; ++step) {
    const Tensor last_mask = copy_of(student.mask);
    take_step(optimizer);
    ASSERT_NO_FATAL_FAILURE(expect_exact(student, last_mask, step));
    if (step != 610) continue;
    for (const auto& [from, to] : {std::pair{student.weights, copy.weights},
                                   {student.first, copy.first},
                                   {student.second, copy.second},
                                   {student.mask, copy.mask}})
      backend_->copy(from, to);
    resumed.restore(Json::parse(optimizer.sparsifier().state().dump(), "state"));
  }
  while (resumed.sparsifier().step() < kSteps) take_step(resumed);
  EXPECT_TRUE(same_bits(copy.weights, student.weights));

  const double error = std::pow(backend_->difference(teacher_, student.weights).relative(), 2);
  const std::map<std::string, std::pair<double, double>> bounds = {
      {"static", {0.8, 1.1}}, {"set", {0.3, 0.8}}, {"rigl", {0, 1e-3}}, {"gmp", {0, 1e-3}}};
  EXPECT_GE(error, bounds.at(GetParam()).first);
  EXPECT_LT(error, bounds.at(GetParam()).second);
}

INSTANTIATE_TEST_SUITE_P(Each, SupportRecovery, testing::Values("static", "gmp", "set", "rigl"),
                         backend_name);

}  // namespace
}  // namespace burnish
