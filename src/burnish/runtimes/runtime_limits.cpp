#include "runtimes/runtime_limits.h"

#include <algorithm>

#include "base/text.h"
#include "runtimes/transformers.h"

namespace burnish {

std::vector<RuntimeSupport> runtime_support(const RuntimeView& view) {
  std::vector<RuntimeSupport> runtimes;
  for (const RuntimeId runtime : kRuntimes)
    runtimes.push_back(support_of(runtime, limits_of(view, runtime)));
  return runtimes;
}

std::vector<Limit> limits_of(const RuntimeView& view, RuntimeId runtime) {
  return runtime == kVllm ? judge_for_vllm(view, {}).limits : transformers_limits(view);
}

const Limit* worst_of(const std::vector<Limit>& limits) {
  const auto worst = std::ranges::max_element(limits, {}, &Limit::outcome);
  return worst == limits.end() || worst->outcome == LoadOutcome::kLoads ? nullptr : &*worst;
}

RuntimeSupport support_of(RuntimeId runtime, const std::vector<Limit>& limits) {
  constexpr std::array kStatuses = {"loads", "unknown", "misreads", "refuses"};
  const Limit* worst = worst_of(limits);
  const LoadOutcome outcome = worst == nullptr ? LoadOutcome::kLoads : worst->outcome;
  std::string reason = worst == nullptr ? "" : worst->message;
  if (const auto usage = std::ranges::find(limits, Limit::kUsage, &Limit::topic);
      usage != limits.end() && outcome <= LoadOutcome::kUnknown) {
    reason += (reason.empty() ? "" : " ") + usage->message;
  }
  return {name_of(runtime), release_of(runtime), kStatuses[static_cast<size_t>(outcome)], reason};
}

std::vector<RuntimeSupport> runtime_support(const Source& source) {
  Log guesses;
  const LayerIndex layer_index = index_layers(source, guesses);
  return runtime_support(RuntimeView(source, layer_index));
}

Json json_of(const std::vector<RuntimeSupport>& runtimes) {
  std::vector<Json> items;
  for (const auto& [name, release, status, reason] : runtimes) {
    items.push_back(Json::object({{"name", name},
                                  {"release", release},
                                  {"status", status},
                                  {"reason", reason.empty() ? Json() : Json::text(reason)}}));
  }
  return Json::array(items);
}

}  // namespace burnish
