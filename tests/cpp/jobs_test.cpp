// Whole jobs on tiny models, with token ids for data, so that no Python is involved.

#include <fmt/format.h>

#include <algorithm>

#include "burnish/compress.h"
#include "burnish/error.h"
#include "model/decoder.h"
#include "model/families/family.h"
#include "pipeline/planning/quantization_plan.h"
#include "pipeline/quantization/block_quantizer.h"
#include "recipe/flags.h"
#include "support.h"

namespace burnish {
namespace {

class Jobs : public testing::Test {
 protected:
  void SetUp() override {
    write_model(options_.model, tiny_config(), random_weights(tiny_config(), DType::kBF16));
    Random random(1);
    std::string text;
    for (int i = 0; i < 12; ++i) {
      Sample row(8 + random.below(20));
      for (int32_t& id : row) id = static_cast<int32_t>(random.below(50));
      text += Json::object({{"input_ids", Json::array_of(row)}}).dump() + "\n";
    }
    put_file(options_.dataset, text);
  }

  std::string compressed_bytes(const Runtime& runtime = {}) {
    compress(options_, runtime);
    return contents_of(fs::path(options_.output) / kWeightsFile);
  }

  TemporaryFolder folder_;
  CompressOptions options_{.model = folder_.path() / "model",
                           .output = folder_.path() / "out",
                           .scheme = "W4A16_ASYM",
                           .dataset = folder_.path() / "rows.jsonl",
                           .overwrite = true};
};

TEST_F(Jobs, OutputAndScoresDoNotDependOnTheThreadCount) {
  const std::string alone = compressed_bytes({.threads = 1});
  EXPECT_TRUE(compressed_bytes({.threads = 5}) == alone);
  const EvaluateOptions options{options_.output, options_.dataset, options_.model};
  EXPECT_EQ(evaluate(options, {.threads = 1}).kl, evaluate(options, {.threads = 3}).kl);
}

TEST_F(Jobs, OutputDoesNotDependOnHowTheSourceIsSharded) {
  const std::string single = compressed_bytes();
  write_model(options_.model, tiny_config(), random_weights(tiny_config(), DType::kBF16), 10000);
  EXPECT_TRUE(compressed_bytes() == single);
  EXPECT_FALSE(fs::exists(fs::path(options_.output) / kIndexFile));
}

// Wide enough that every kernel is split between threads, which is what `make races` needs.
TEST_F(Jobs, ThreadsAndSpillingChangeNothingOnAnyRanks) {
  const Json config = tiny_config().with("hidden_size", 256).with("intermediate_size", 384);
  write_model(options_.model, config, random_weights(config, DType::kBF16));
  options_.sparsity = "2:4";
  options_.method = "awq";
  for (const int ranks : {1, 2}) {
    const std::string alone = compressed_bytes({.threads = ranks, .ranks = ranks});
    Runtime tight{.threads = 3 * ranks, .ranks = ranks};
    // The least that will do leaves no room for hidden states.
    try {
      tight.memory = 1;
      compress(options_, tight);
    } catch (const Error& error) {
      const std::string message = error.what();
      tight.memory = std::llround(1e6 * std::stod(message.substr(message.find("needs ") + 6)));
    }
    EXPECT_GT(compress(options_, tight).spilled_bytes, 0);
    EXPECT_TRUE(contents_of(fs::path(options_.output) / kWeightsFile) == alone);
  }
}

TEST_F(Jobs, AFoldThatChangesTheBlocksOutputIsAnError) {
  options_.method = "awq";
  const auto smooth = [&](Job& job) {
    const Source source{Checkpoint(options_.model)};
    QuantizationPlan plan = plan_quantization(recipe_of(options_, job.log), source, job.log);
    auto& edit = std::get<SmoothingEdit>(plan.edits[0]);
    edit.smoother = &kSmoothQuantSmoother;
    edit.folds[0].back().outputs->linear = 0;  // Into the gate, before the activation.
    job.activation_cache.emplace(job.backend, job.log, 0, 1 << 30, folder_.path());
    BlockQuantizer(plan, source.model->spec(), 0)
        .run(job, *source.model, Samples{{1, 2, 3, 4}}, [](auto&&... /*part*/) {});
  };
  EXPECT_TRUE(refuses([&] { run_job({}, smooth); }, {"changes the float model's output"}));
}

TEST_F(Jobs, SizesFollowFromTheScheme) {
  const CompressResult result = compress(options_);
  EXPECT_EQ(result.method, "refine");
  EXPECT_EQ(result.calibration_rows + result.evaluation.value().rows, 12);
  EXPECT_EQ(result.output_bytes, fs::file_size(fs::path(options_.output) / kWeightsFile));
  // A group of 32 has a 16-bit scale and a 4-bit zero point; a layer has two 64-bit sizes.
  const double weights = 2 * 64 * (64 + 32 + 32 + 64 + 3 * 96);
  EXPECT_DOUBLE_EQ(result.bits_per_weight, 4 + 20.0 / 32 + 14 * 128 / weights);
}

TEST_F(Jobs, ProgressRisesToOneAcrossSamplingCalibrationAndEvaluation) {
  options_.dataset = "self";
  options_.samples = 7;
  options_.eval_samples = 2;
  options_.seq_len = 16;
  std::vector<double> fractions;
  const std::string first = compressed_bytes(
      {.on_progress = [&](double fraction, std::string_view) { fractions.push_back(fraction); }});
  EXPECT_TRUE(std::is_sorted(fractions.begin(), fractions.end()));
  EXPECT_NEAR(fractions.back(), 1, 1e-9);
  EXPECT_LT(fractions[fractions.size() - 2], 0.9999);  // It did not get there early.
  EXPECT_TRUE(compressed_bytes() == first);
  options_.seed = 1;
  EXPECT_FALSE(compressed_bytes() == first);
}

TEST_F(Jobs, ProgressEndsWithTheWorkOfEveryMethod) {
  options_.scheme = "";
  options_.eval_samples = 0;
  for (const char* modifiers :
       {"GPTQModifier: {scheme: W8A8}", "DistillModifier: {scheme: W8A8}",
        "AutoRoundModifier: {scheme: W8A8, iters: 2, batch_size: 12}",
        "AWQModifier: {scheme: W8A8}",
        "SmoothQuantModifier: {}, AutoRoundModifier: {scheme: W8A8, iters: 2, batch_size: 12}"}) {
    options_.recipe = fmt::format("a_stage:\n  a_modifiers: {{{}}}\n", modifiers);
    std::vector<double> fractions;
    compress(options_, {.on_progress = [&](double fraction, std::string_view) {
               fractions.push_back(fraction);
             }});
    EXPECT_NEAR(fractions.back(), 1, 1e-9) << modifiers;
    EXPECT_LT(fractions[fractions.size() - 2], 0.9999) << modifiers;
  }
}

TEST_F(Jobs, ProgressCountsTheGradientsThatAResumedJobMeasuresAgain) {
  options_.method = "distill";
  for (const bool fits : {false, true}) {
    options_.scheme = fits ? "" : "W4A16";
    options_.fit = fits ? "5bits" : "";
    fs::remove_all(options_.output);
    const auto interrupt = [](double, std::string_view activity) {
      if (activity.starts_with("block 2")) throw std::out_of_range("interrupted");
    };
    EXPECT_THROW(compress(options_, {.on_progress = interrupt}), std::out_of_range);
    std::vector<double> fractions;
    const auto record = [&](double fraction, std::string_view) { fractions.push_back(fraction); };
    EXPECT_TRUE(compress(options_, {.on_progress = record}).resumed);
    EXPECT_TRUE(std::is_sorted(fractions.begin(), fractions.end()));
    EXPECT_NEAR(fractions.back(), 1, 1e-9);
    EXPECT_LT(fractions[fractions.size() - 2], 0.9999) << options_.fit;
  }
}

TEST_F(Jobs, AJobAbandonedAtAnyStepLeavesNoModelAndGoesOn) {
  options_.dataset.clear();
  int steps = 0;
  compress(options_, {.on_progress = [&](double, std::string_view) { ++steps; }});
  const fs::path weights = fs::path(options_.output) / kWeightsFile;
  const std::string expected = contents_of(weights);
  for (int last = steps; last > 0; --last) {
    fs::remove_all(options_.output);
    int step = 0;
    const auto interrupt = [&](double, std::string_view) {
      if (++step == last) throw std::out_of_range("interrupted");
    };
    EXPECT_THROW(compress(options_, {.on_progress = interrupt}), std::out_of_range);
    EXPECT_FALSE(fs::exists(weights) || fs::exists(weights.parent_path() / kConfigFile));
    compress(options_);
    EXPECT_EQ(contents_of(weights), expected);
  }
}

TEST_F(Jobs, ANonFiniteValueInAnyTensorIsNamedBeforeAnyWork) {
  const Tensors tensors = random_weights(tiny_config());
  for (const auto& [name, tensor] : tensors) {
    const float sound = std::exchange(at(tensor, tensor.rows() - 1, 5), NAN);
    write_model(options_.model, tiny_config(), tensors);
    const auto no_progress = [](double, std::string_view activity) {
      EXPECT_EQ(activity, "checking the source");
    };
    EXPECT_TRUE(refuses([&] { compress(options_, {.on_progress = no_progress}); }, {name, "NaN"}));
    EXPECT_FALSE(fs::exists(options_.output));
    at(tensor, tensor.rows() - 1, 5) = sound;
  }
}

TEST_F(Jobs, OverflowingActivationsAreNamedAndLeaveNothing) {
  const Tensors tensors = random_weights(tiny_config());
  at(tensors.at("model.layers.1.post_attention_layernorm.weight"), 0, 0) = 1e30F;
  write_model(options_.model, tiny_config(), tensors);
  EXPECT_TRUE(refuses([&] { compress(options_); }, {"model.layers.1", "not finite"}));
  EXPECT_FALSE(fs::exists(options_.output));
  options_.method = "gptq";
  EXPECT_TRUE(refuses([&] { compress(options_); }, {"model.layers.1.mlp.gate_proj", "overflow"}));
  EXPECT_FALSE(fs::exists(options_.output));
}

TEST_F(Jobs, AModelWithAZeroHeadHasThePerplexityOfItsVocabulary) {
  const Tensors tensors = random_weights(tiny_config());
  make_reference_backend()->fill_zero(tensors.at("lm_head.weight"));
  write_model(options_.model, tiny_config(), tensors);
  const Evaluation result = evaluate({options_.model, options_.dataset, options_.model, 5, 8});
  EXPECT_NEAR(result.perplexity, 50, 1e-4);
  EXPECT_EQ(result.tokens, 5 * 7);
  EXPECT_EQ(result.kl, 0);
  EXPECT_EQ(result.top1_agreement, 1);
}

TEST_F(Jobs, CachedBatchedDecodingEqualsRecomputingEachPrefixOnTheReference) {
  const std::unique_ptr<Backend> tuned = make_cpu_backend();
  const std::unique_ptr<Backend> reference = make_reference_backend();
  for (const char* type : {"mistral", "qwen3", "gpt2"}) {
    const Json config = Json::parse(
        fmt::format(R"({{"model_type": "{}", "vocab_size": 30, "hidden_size": 16, "n_embd": 16,
            "intermediate_size": 24, "num_hidden_layers": 2, "n_layer": 2, "n_head": 2,
            "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "n_positions": 12,
            "max_position_embeddings": 12, "sliding_window": {}}})",
                    type, type == std::string_view("mistral") ? "4" : "null"),
        "config.json");
    write_model(options_.model, config, random_weights(config));
    const Model model = as_model(Checkpoint(options_.model));
    const Samples prompts = {{3}, {4, 5, 6, 7, 8, 9, 10}};
    std::vector<Random> randoms = {Random(1), Random(2)};
    const Samples results = Decoder(*tuned, model)
                                .extend(prompts, randoms, {.max_tokens = 8, .temperature = 1},
                                        [](const auto&, const auto&) {});

    const Decoder plain(*reference, model);
    for (size_t i = 0; i < prompts.size(); ++i) {
      EXPECT_EQ(results[i].size(), i == 0 ? 8 : 5);  // The second one meets the end of the context.
      Random random(i + 1);
      Sample row = prompts[i];
      for (const int32_t token : results[i]) {
        EXPECT_EQ(token,
                  reference->sample(plain.predict({{row}}), 1, std::array{random.uniform()})[0]);
        row.push_back(token);
      }
    }
  }
}

TEST(KvCache, KeepsItsRowsWhenItGrows) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  const KvCache::Entry all{random_normal({700, 3}, 1), random_normal({700, 3}, 2)};
  KvCache cache(700);
  for (int64_t end = 100; end <= 700; end += 100) {
    const KvCache::Entry seen =
        cache.extend(*backend, "attention", end - 100,
                     {all.keys.slice_rows(end - 100, end), all.values.slice_rows(end - 100, end)});
    EXPECT_TRUE(same_bits(seen.keys, all.keys.slice_rows(0, end)));
    EXPECT_TRUE(same_bits(seen.values, all.values.slice_rows(0, end)));
  }
}

}  // namespace
}  // namespace burnish
