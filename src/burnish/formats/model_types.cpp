#include "formats/model_types.h"

#include <algorithm>
#include <array>

namespace burnish {

StorageHabits habits_of(const Json& config) {
  constexpr std::array kConv1dTypes = {"gpt2", "openai-gpt", "imagegpt", "decision_transformer"};
  const std::string type = config["model_type"].or_else("").string();
  return {.conv1d = std::ranges::count(kConv1dTypes, type) > 0,
          .interleaves_gate = type == "gpt_oss",
          .splits_experts = type.starts_with("llama4"),
          .keeps_stacks = type == "gpt_oss"};
}

}  // namespace burnish
