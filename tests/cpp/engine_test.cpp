// Solving a block's stages from an engine that has no model behind it.

#include "pipeline/calibration/engine.h"

#include "ops/ops.h"
#include "support.h"

namespace burnish {
namespace {

constexpr int64_t kWidth = 16;

struct RecordingTask final : StageTask {
  [[nodiscard]] bool needs_hessian() const override { return true; }
  [[nodiscard]] double cost() const override { return 1; }
  void observe(const Tensor& /*input*/, std::span<const int64_t> /*lengths*/) override {}
  void merge() override {}
  void solve(const CalibrationStats& statistics, SweepQueue* /*queue*/) override {
    sum = copy_of(statistics.hessian->sum());
    tokens = statistics.tokens;
  }
  void share(int /*owner*/) override {}

  Tensor sum;
  int64_t tokens = 0;
};

// Returns the number of passes over the data that three stages with inputs of their own take.
int passes_for(StageSpec::Role role) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  Ranks ranks(nullptr);
  Context context{*backend, *backend, "cpu", ranks, Log(), MemoryBudget({INT64_MAX})};
  std::vector<StageSpec> stages;
  std::vector<Tensor> inputs;
  std::array<RecordingTask, 3> recorders;
  StageTasks tasks;
  for (size_t i = 0; i < recorders.size(); ++i) {
    stages.push_back({.linears = {{"layer", kWidth, kWidth}}, .input = i, .role = role});
    inputs.push_back(random_normal({25, kWidth}, i));
    tasks[i] = &recorders[i];
  }
  int passes = 0;
  // Gives each stage one fixed matrix, in two batches.
  const auto supply = [&](const Engine::Request& request) {
    ++passes;
    for (const size_t stage : request.stages) {
      request.on_input(stage, {inputs[stage].slice_rows(0, 10), {10}});
      request.on_input(stage, {inputs[stage].slice_rows(10, 25), {15}});
    }
  };
  solve_stages(context, {.backend = *backend, .stages = stages, .supply = supply}, tasks);
  for (size_t i = 0; i < recorders.size(); ++i) {
    const Tensor columns = ops::transpose(*backend, inputs[i]);
    EXPECT_TRUE(near(recorders[i].sum, ops::linear(*make_reference_backend(), columns, columns, {}),
                     1e-5, /*lower=*/true));
    EXPECT_EQ(recorders[i].tokens, 25);
  }
  return passes;
}

TEST(Engine, EachTaskGetsTheHessianOfItsInputFromOnePass) {
  EXPECT_EQ(passes_for(StageSpec::kPlain), 1);
}

TEST(Engine, ExpertsWhoseHessiansOutweighTheBlockTakeOnePassEach) {
  EXPECT_EQ(passes_for(StageSpec::kExpert), 3);
}

}  // namespace
}  // namespace burnish
