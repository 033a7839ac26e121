// What is decided from configs and headers alone.

#include "base/random.h"
#include "burnish/error.h"
#include "model/families/family.h"
#include "pipeline/planning/quantization_plan.h"
#include "recipe/flags.h"
#include "support.h"

namespace burnish {
namespace {

TEST(Family, ABadValueIsNamedWithItsKey) {
  const auto refused = [](const char* key, const std::string& value, const char* expected) {
    const Json config = tiny_config().with(key, Json::parse(value, "value"));
    return refuses([&] { describe_model(Config{config}); }, {"config.json", key, expected});
  };
  EXPECT_TRUE(refused("model_type", R"("mamba")", "cannot run a \"mamba\" model"));
  EXPECT_TRUE(refused("hidden_size", "null", "is null"));
  EXPECT_TRUE(refused("hidden_size", R"("64")", "a whole number"));
  EXPECT_TRUE(refused("num_hidden_layers", "1000000000", "1 to 4096"));
  EXPECT_TRUE(refused("num_key_value_heads", "3", "a divisor"));
  EXPECT_TRUE(refused("hidden_act", R"("xielu")", "silu"));
  EXPECT_TRUE(refused("partial_rotary_factor", "0.5", "only with 1"));
  EXPECT_TRUE(refused("rope_scaling", R"({"type": "spiral"})", "yarn"));
  EXPECT_TRUE(refused("rope_scaling", R"({"type": "linear"})", "factor"));
}

TEST(Family, AnyValueUnderAnyKeyGivesADescriptionOrAnInputError) {
  const std::vector<Json> values =
      Json::parse(R"([null, true, 0, -1, 3, 0.5, 1e300, 9223372036854775808, "x", [], [1], {},
                      {"type": "yarn", "factor": 1e300}, {"type": "dynamic", "factor": 1e-300}])",
                  "values")
          .items();
  std::vector<std::string> keys = {
      "head_dim",           "rope_scaling",        "rope_theta",  "sliding_window",
      "use_sliding_window", "layer_types",         "n_embd",      "n_head",
      "num_experts",        "num_experts_per_tok", "n_group",     "topk_group",
      "rotary_dim",         "attn_config",         "text_config", "linear_num_key_heads",
      "q_lora_rank",        "decoder_sparse_step"};
  for (const auto& member : tiny_config().members()) keys.push_back(member.first);
  Random random(1);
  std::vector<std::string> types;
  for (const Family& family : all_families()) types.emplace_back(family.model_types[0]);
  for (size_t trial = 0; trial < 50 * types.size(); ++trial) {
    Json config = tiny_config()
                      .with("model_type", types[trial % types.size()])
                      .with("num_experts", 16)
                      .with("num_experts_per_tok", 2)
                      .with("moe_intermediate_size", 8)
                      .with("shared_expert_intermediate_size", 8)
                      .with("ffn_dim", 8);
    for (int i = 0; i < 2; ++i) {
      config = config.with(keys[random.below(std::ssize(keys))],
                           values[random.below(std::ssize(values))]);
    }
    try {
      for (const LinearSpec& linear : describe_model(Config{config}).linears()) {
        ASSERT_TRUE(linear.inputs > 0 && linear.outputs > 0) << config.dump();
      }
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::kInput);
    }
  }
}

class Planning : public testing::Test {
 protected:
  QuantizationPlan plan() {
    write_model(folder_.path(), config_, tensors_);
    return plan_quantization(recipe_of(options_, log_), source_.emplace(Checkpoint(folder_.path())),
                             log_);
  }
  Scheme scheme() { return plan().sets[0].encoding().weights; }

  TemporaryFolder folder_;
  Json config_ = tiny_config();
  Tensors tensors_ = random_weights(config_);
  CompressOptions options_{.scheme = "w4a16"};
  Log log_;
  std::optional<Source> source_;
};

TEST_F(Planning, ThePresetsGroupSizeShrinksToFitButAStatedOneDoesNot) {
  EXPECT_EQ(scheme().group_size, 32);  // The widths are 64 and 96.
  options_.group_size = 64;
  EXPECT_TRUE(refuses([&] { plan(); }, {"layers.0.mlp.down_proj: 96", "--group-size 32"}));
  options_.group_size = -1;
  EXPECT_EQ(scheme().strategy, Strategy::kRow);
  options_.group_size = 0;
  EXPECT_TRUE(refuses([&] { plan(); }, {"--group-size is 0"}));
}

TEST_F(Planning, IgnoredLayersAreListedAndDoNotLimitTheGroupSize) {
  options_.ignore = {"re:.*down_proj"};
  const QuantizationPlan result = plan();
  EXPECT_EQ(result.config["quantization_config"]["ignore"].strings(),
            (std::vector<std::string>{"lm_head", R"(re:(.*\.)?layers\.\d+\.mlp\.down_proj$)"}));
  EXPECT_EQ(result.sets.size(), 6);
  EXPECT_EQ(scheme().group_size, 64);
}

TEST_F(Planning, IgnoringPartOfAFusedSetOrEverythingIsRefused) {
  options_.ignore = {"model.layers.1.self_attn.v_proj"};
  EXPECT_TRUE(refuses([&] { plan(); }, {"layers.1.self_attn.q_proj", "v_proj", "fuses"}));
  options_.ignore = {"Linear"};
  EXPECT_TRUE(refuses([&] { plan(); }, {"nothing to quantize"}));
}

TEST_F(Planning, ASelectorThatMatchesNothingGetsAWarningWithTheNearestName) {
  options_.ignore = {"model.layer.1.mlp.down_proj"};
  plan();
  ASSERT_EQ(log_.warnings().size(), 1);
  EXPECT_NE(log_.warnings()[0].find(R"(nearest is "model.layers.1.mlp.down_proj")"),
            std::string::npos);
}

TEST_F(Planning, ATiedHeadIsDroppedOnlyIfItRepeatsTheEmbedding) {
  config_ = config_.with("tie_word_embeddings", true);
  const size_t with_head = plan().copied.size();
  EXPECT_EQ(log_.warnings().size(), 1);
  EXPECT_TRUE(plan().config["tie_word_embeddings"].equals(false));
  tensors_["lm_head.weight"] = tensors_["model.embed_tokens.weight"];
  EXPECT_EQ(plan().copied.size(), with_head - 1);
}

TEST_F(Planning, TensorsThatDisagreeWithTheConfigAreNamed) {
  const std::string name = "model.layers.1.mlp.up_proj.weight";
  const Tensors sound = tensors_;
  tensors_[name] = random_normal({64, 96}, 1);
  EXPECT_TRUE(refuses([&] { plan(); }, {name, "[64, 96]", "[96, 64]"}));
  tensors_[name] = ops::zeros(*make_reference_backend(), DType::kF8E4M3, {96, 64});
  EXPECT_TRUE(refuses([&] { plan(); }, {name, "F8_E4M3"}));
  tensors_.erase(name);
  EXPECT_TRUE(refuses([&] { plan(); }, {"no tensor", name}));
  tensors_ = sound;
  config_ = config_.with("num_hidden_layers", 1);
  EXPECT_TRUE(refuses([&] { plan(); }, {"model.layers.1.", "past the"}));
}

}  // namespace
}  // namespace burnish
