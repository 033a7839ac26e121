// Recipes as text, and against a model's headers.

#include <fmt/format.h>

#include "base/random.h"
#include "burnish/error.h"
#include "pipeline/planning/quantization_plan.h"
#include "recipe/grammar.h"
#include "support.h"

namespace burnish {
namespace {

// The first modifier is on line 3.
std::string staged(const std::vector<std::string>& modifiers) {
  std::string text = "a_stage:\n  a_modifiers:\n";
  for (const std::string& modifier : modifiers) text += "    " + modifier + "\n";
  return text;
}

std::string quantizing(const std::string& fields) {
  return "QuantizationModifier: {" + fields + "}";
}

std::string with_weights(const std::string& arguments) {
  return "ignore: lm_head, config_groups: {g: {targets: Linear, weights: {" + arguments + "}}}";
}

class Recipes : public testing::Test {
 protected:
  void SetUp() override {
    write_model(folder_.path(), tiny_config(), random_weights(tiny_config()));
    source_.emplace(Checkpoint(folder_.path()));
  }

  // These tests take every scheme, whether or not a runtime has a kernel for it.
  Recipe parse(const std::string& text) {
    Recipe recipe = parse_recipe(text, "r.yaml", log_);
    recipe.runtime = RuntimeChoice::kNone;
    return recipe;
  }
  QuantizationPlan plan(const std::vector<std::string>& modifiers) {
    return plan_quantization(parse(staged(modifiers)), *source_, log_);
  }
  Method method(const std::vector<std::string>& modifiers) {
    return *plan(modifiers).sets[0].method;
  }
  testing::AssertionResult warned(const std::string& part) {
    for (const std::string& warning : log_.warnings()) {
      if (warning.find(part) != std::string::npos) return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << testing::PrintToString(log_.warnings());
  }

  const std::string fp8_ = quantizing("scheme: FP8_DYNAMIC, ignore: lm_head");
  TemporaryFolder folder_;
  std::optional<Source> source_;
  Log log_;
};

TEST_F(Recipes, AMistakeInTheOutlineIsRefusedWithItsLineAndTheNearestName) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {"", {"holds no recipe"}},
      {"a_stage: [", {"line 1", "not valid YAML"}},
      {"quant_stag:\n  a_modifiers: {}", {"line 1", "`quant_stage`"}},
      {"a_stage:\n  a_modifers: {}", {"line 2", "`a_modifiers`"}},
      {"a_stage:\n  GPTQModifier: {}", {"line 2", "misplaced"}},
      {"GPTQModifier: {}", {"line 1", "misplaced"}},
      {"a_stage:\n  b_stage: {}", {"line 2", "inside a stage"}},
      {"a_stage:\n  a_modifiers:\n", {"line 2", "expected modifiers"}},
      {staged({fp8_}) + "ignore: [lm_head]", {"line 4", "outside every stage"}},
      {staged({fp8_, "b_modifiers: {}"}), {"line 4", "Indent it less"}},
      {staged({fp8_, "ignore: [lm_head]"}), {"line 4", "Indent it further"}},
      {staged({fp8_, fp8_}), {"line 4", "repeats"}},
      {staged({"GPTQModifer: {}"}), {"line 3", "`GPTQModifier`"}},
      {staged({"AWQModifier:", "  GPTQModifier: {}"}), {"line 4", "inside `AWQModifier`"}},
      {staged({"GPTQModifier:", "  dampening_frak: 0.1"}), {"line 4", "`dampening_frac`"}},
      {staged({"WandaPruningModifier: {sparsty: 0.5}"}), {"line 3", "`sparsity`"}},
      {staged({"REAPPruningModifier: {sparsity: 2}"}), {"`sparsity`", "line 3"}},
      {staged({"IMatrixGatherer: {}"}), {"would change nothing"}},
      {staged({quantizing("scheme: !!python/object/new:os.system [ls]")}),
       {"line 3", "plain values"}},
      {"a_stage: " + std::string(100, '[') + std::string(100, ']'), {"64 levels"}},
      {std::string(kMaxRecipeBytes + 1, ' '), {"over the limit"}},
  };
  for (const auto& each : cases) EXPECT_TRUE(refuses([&] { parse(each.first); }, each.second));
}

TEST_F(Recipes, AModifierThatCannotDoWhatItSaysIsRefusedWithItsLine) {
  const std::string mapping = "SmoothQuantModifier: {mappings: [[";
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{quantizing("scheme: W4A61")}, "nearest is W4A"},
      {{quantizing("targets: Linear")}, "would change nothing"},
      {{quantizing("scheme: UNQUANTIZED")}, "nothing to quantize"},
      {{quantizing("scheme: FP8, ignore: Linear")}, "nothing to quantize"},
      {{quantizing("scheme: FP8, targets: Linaer")}, "nearest is \"Linear\""},
      {{quantizing("scheme: FP8, targets: q_proj")}, "\"re:.*q_proj$\""},
      {{quantizing("scheme: FP8, targets: 're:mlp'")}, "\"re:.*mlp\""},
      {{quantizing("scheme: FP8, targets: 're:.*dwon_proj'")}, "nearest is \"re:.*down_proj\""},
      {{quantizing("scheme: FP8, targets: model.layers.1")}, "layers inside it"},
      {{quantizing("scheme: FP8, targets: 're:('")}, "not a regular expression"},
      {{quantizing("scheme: FP8, ignore: 're:.*k_proj'")}, "fuses"},
      {{quantizing("scheme: {FP8: [Linear], W8A8: ['re:.*up_proj']}")}, "fuses"},
      {{quantizing("scheme: W4A16")}, "group_size 32"},
      {{quantizing(with_weights("num_bit: 4"))}, "`num_bits`"},
      {{quantizing(with_weights("strategy: channel, group_size: 32"))}, "`group_size` is 32"},
      {{quantizing(with_weights("scale_dtype: float16"))}, "`scale_dtype`"},
      {{quantizing(with_weights("observer: mes"))}, "nearest is mse"},
      {{quantizing(with_weights("observer_kwargs: {norm: 2}"))}, "no effect on the observer"},
      {{quantizing(with_weights("observer: imatrix_mse, observer_kwargs: {strict: true}"))},
       "by channel"},
      {{quantizing("config_groups: {g: {targets: Linear, input_activations: {}}}")}, "`weights`"},
      {{quantizing("config_groups: {g: {targets: Qwen2Attention, input_activations: {}}}")},
       "LlamaAttention"},
      {{quantizing("kv_cache_scheme: {group_size: 16}")}, "no groups"},
      {{quantizing("scheme: W8A8, input_observer: mes")}, "nearest is mse"},
      {{"GPTQModifier: {targets: BertBlock}"}, "matches no"},
      {{"GPTQModifier: {}"}, "has no scheme"},
      {{"GPTQModifier: {actorder: null, " + with_weights("actorder: weight") + "}"}, "is null"},
      {{"AWQModifier: {}"}, "only prepares"},
      {{"AWQModifier: {ignore: lm_head}", fp8_}, "no effect without a scheme"},
      {{"AWQModifier: {}", quantizing("scheme: FP8")}, "duo_scaling: false"},
      {{mapping + "['re:.*q_proj'], 're:.*input_layernorm']]}"}, "would change the model's output"},
      {{mapping + "['re:.*down_proj'], 're:.*gate_proj']]}"}, "would not reach"},
      {{mapping + "['re:.*q_proj'], 're:.*input_layrnorm']]}"}, "re:.*input_layernorm"},
      {{"SmoothQuantModifier: {ignore: 're:.*'}"}, "would change nothing"},
      {{"QuIPModifier: {transform_type: hadamard}"}, "size 96"},
      {{"QuIPModifier: {transform_block_size: 64}"}, "blocks of 64"},
      {{"QuIPModifier: {ignore: 're:.*k_proj'}"}, "share an input"},
      {{"QuIPModifier: {learnable: true}"}, "`learnable`"},
  };
  for (const auto& each : cases) {
    EXPECT_TRUE(refuses([&] { plan(each.first); }, {"r.yaml line 3", each.second}));
  }
  EXPECT_TRUE(refuses(
      [&] {
        plan({"SmoothQuantModifier: {}", "SpinQuantModifier: {}"});
      },
      {"line 4", "Put it first"}));
}

TEST_F(Recipes, AnIgnoreEntryThatMatchesNothingIsOnlyAWarning) {
  EXPECT_EQ(plan({quantizing("scheme: FP8_DYNAMIC, ignore: [lm_haed, 're:.*norm']")}).sets.size(),
            9);
  EXPECT_EQ(log_.warnings().size(), 1);
  EXPECT_TRUE(warned("line 3: \"lm_haed\" matches nothing to ignore. The nearest is \"lm_head\""));
}

TEST_F(Recipes, ASettingThatCannotTakeEffectIsAWarning) {
  plan({quantizing("scheme: {W8A8: [Linear]}, targets: lm_head, input_observer: mse"),
        "GPTQModifier: {weight_observer: mse, kv_cache_scheme: {}, ignore: 're:.*layers.0'}"});
  for (const char* part : {"`targets` has no", "`input_observer` has no",
                           "`weight_observer` has no", "layers.0.self_attn still gets scales"}) {
    EXPECT_TRUE(warned(part));
  }
}

TEST_F(Recipes, ARotationTakesEverySpellingAndSavesTheProperOne) {
  const QuantizationPlan result =
      plan({"QuIPModifier: {ignore: [lm_head.weight, 're:.*down_proj.weight']}"});
  const ModelTransforms& transforms = std::get<RotationEdit>(result.edits[0]).transforms;
  EXPECT_TRUE(transforms.online("model.layers.1.mlp.up_proj", Location::kInput));
  EXPECT_FALSE(transforms.online("model.layers.1.mlp.down_proj", Location::kInput));
  EXPECT_EQ(result.transform_config[0].uses[0].ignore[0].selector.text(), "lm_head");
}

TEST_F(Recipes, AMergeKeyGivesDefaults) {
  const Recipe recipe = parse(staged({"QuantizationModifier: &a {scheme: W8A8, ignore: lm_head}",
                                      "GPTQModifier: {<<: *a, scheme: FP8}"}));
  EXPECT_EQ(recipe.quantizations[1].groups[0].name, "FP8");
  EXPECT_EQ(recipe.quantizations[1].ignore.size(), 1);
}

TEST_F(Recipes, ANameBeatsAPatternAPatternAClassAndALaterModifierAll) {
  const QuantizationPlan result = plan(
      {quantizing(
           "scheme: {FP8_BLOCK: [model.layers.0.mlp.down_proj], W8A8: ['re:.*down_proj.weight'], "
           "FP8_DYNAMIC: [Linear]}"),
       "GPTQModifier: {scheme: MXFP4A16, targets: 're:.*layers.1.mlp'}"});
  std::map<std::string, Encoding> encodings;
  for (const Plan::Set& set : result.sets) encodings[set.layers[0].name] = set.encoding();
  EXPECT_EQ(encodings["model.layers.0.mlp.down_proj"], find_preset("FP8_BLOCK"));
  EXPECT_EQ(encodings["model.layers.1.mlp.down_proj"], find_preset("MXFP4A16"));
  EXPECT_EQ(encodings["lm_head"], find_preset("FP8_DYNAMIC"));
  EXPECT_TRUE(warned("`W8A8` has no effect"));
}

TEST_F(Recipes, TheOrderOfRoundingFollowsLlmCompressorsRules) {
  const auto gptq = [](const std::string& fields) { return "GPTQModifier: {" + fields + "}"; };
  EXPECT_TRUE(method({gptq(with_weights(""))}).sweep.active_first);
  EXPECT_FALSE(method({gptq("actorder: null, " + with_weights(""))}).sweep.active_first);
  EXPECT_FALSE(method({fp8_, gptq("")}).sweep.active_first);
  EXPECT_TRUE(method({quantizing(with_weights("actorder: weight")), gptq("")}).sweep.active_first);
  EXPECT_EQ(method({fp8_, gptq("percdamp: 0.5, targets: LlamaDecoderLayer")}).sweep.damping, 0.5);
  EXPECT_FALSE(warned("g_idx"));
  EXPECT_TRUE(method({gptq("actorder: group, " + with_weights(""))}).sweep.active_first);
  EXPECT_TRUE(warned("g_idx"));
}

TEST_F(Recipes, VariablesAreArithmeticAndNothingElse) {
  const auto damping = [&](const std::string& expression) {
    return parse("version: 1.1\nlow: 0.25\nhigh: eval(2 * low)\n" +
                 staged({"GPTQModifier:", "  dampening_frac: eval(" + expression + ")"}))
        .quantizations[0]
        .sweep->damping;
  };
  EXPECT_EQ(damping("1 - (high - low) * -2 / 4"), 1.125);
  EXPECT_TRUE(refuses([&] { damping("open(x)"); }, {"line 7", "`open`"}));
  EXPECT_TRUE(refuses([&] { parse("a: eval(b)\nb: eval(a + 1)"); }, {"line"}));
  for (const char* text : {"low / 0", "low low", "(low", "low ** 2", "[low]", ""}) {
    EXPECT_TRUE(refuses([&] { damping(text); }, {"line 7", "arithmetic"})) << text;
  }
}

TEST_F(Recipes, AnyDamageGivesAPlanOrAnInputError) {
  const std::string sound =
      "x: 2\n" +
      staged({"SpinQuantModifier:", "  rotations: [R1, R4]", "  transform_block_size: eval(x * 16)",
              "SmoothQuantModifier:", "  mappings: [[['re:.*(gate|up)_proj'], 're:.*post_att']]",
              "GPTQModifier:", "  ignore: [lm_head]",
              "  kv_cache_scheme: {num_bits: 8, strategy: attn_head}",
              "  config_groups:", "    g:", "      targets: [Linear, Embedding]",
              "      weights: {num_bits: 4, group_size: 32, observer: mse}",
              "      input_activations: {symmetric: false}"});
  const std::vector<std::string> pieces = {"",     " ",  "\n", "null", "0",    "-1",  "[",
                                           "]",    "{}", ": ", ", ",   "1e99", "&a ", "*a",
                                           "\xff", "'",  "#",  "true", "- "};
  Random random(3);
  int planned = 0;
  for (int i = 0; i < 400; ++i) {
    std::string text = sound;
    for (int edits = i == 0 ? 0 : 1 + i % 2; edits > 0; --edits) {
      text.replace(random.below(std::ssize(text)), random.below(4),
                   pieces[random.below(std::ssize(pieces))]);
    }
    try {
      planned += plan_quantization(parse(text), *source_, log_).sets.empty() ? 0 : 1;
    } catch (const Error& error) {
      EXPECT_TRUE(error.kind() == Error::Kind::kInput && i > 0) << text << error.what();
    }
  }
  EXPECT_GT(planned, 5);
}

std::string targets_for(const std::string& flag, const char* class_name) {
  const Architecture architecture(Json::object({{"architectures", Json::array({class_name})}}));
  std::vector<std::string> names;
  for (const InferenceRuntime* runtime : parse_runtime(flag).targets(architecture))
    names.push_back(runtime->name);
  return list_of(names);
}

TEST(RuntimeChoice, RequiresVllmByDefaultUnlessVllmLacksTheArchitecture) {
  EXPECT_EQ(targets_for("", "LlamaForCausalLM"), "vLLM, transformers");
  EXPECT_EQ(targets_for("", "UnheardOfForCausalLM"), "transformers, vLLM");
  EXPECT_EQ(targets_for("", "FuyuForCausalLM"), "transformers");  // vLLM has dropped it.
}

TEST(RuntimeChoice, ANamedRuntimeIsTheOnlyTarget) {
  for (const InferenceRuntime* runtime : all_runtimes())
    EXPECT_EQ(targets_for(runtime->key, "UnheardOfForCausalLM"), runtime->name);
  EXPECT_EQ(targets_for("none", "LlamaForCausalLM"), "");
  EXPECT_TRUE(refuses([] { parse_runtime("vlm"); }, {"--runtime", "nearest is vllm"}));
}

}  // namespace
}  // namespace burnish
