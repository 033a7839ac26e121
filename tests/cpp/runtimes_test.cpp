#include "runtimes/inference_runtime.h"
#include "support.h"

namespace burnish {
namespace {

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
