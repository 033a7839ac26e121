#include "quant/configs/load_guard.h"

#include <fmt/format.h>

namespace burnish {
namespace {

// The text must fit in 48 characters, or pydantic truncates it in its error message.
std::string guard_text(RuntimeId runtime) {
  return fmt::format("{} only: {} would misread this",
                     name_of(runtime == kVllm ? kTransformers : kVllm), name_of(runtime));
}

}  // namespace

const char* guard_key(RuntimeId runtime) {
  return runtime == kVllm ? "transform_config" : "global_compression_ratio";
}

Json with_guard(const Json& section, RuntimeId runtime) {
  Json guarded = section.with(guard_key(runtime), guard_text(runtime));
  if (!section["config_groups"].is_empty()) return guarded;
  // transformers validates nothing unless there is a config group, so add one with no targets.
  const Json group = Json::object({{"targets", Json::array({})}});
  return guarded.with("config_groups", Json::object({{"group_0", group}}));
}

bool has_guard(const Json& section, RuntimeId runtime) {
  return section[guard_key(runtime)].equals(guard_text(runtime));
}

}  // namespace burnish
