#include "runtimes/inference_runtime.h"

#include <algorithm>

#include "runtimes/runtime_view.h"

// Declares the function that returns a runtime from its own file, and lists the runtime in `all`.
#define BURNISH_ADD_RUNTIME(function) \
  const InferenceRuntime& function(); \
  all.push_back(&(function)())

namespace burnish {

InferenceRuntimes all_runtimes() {
  InferenceRuntimes all;
  BURNISH_ADD_RUNTIME(vllm_runtime);
  BURNISH_ADD_RUNTIME(transformers_runtime);
  return all;
}

Limit worst_of(const std::vector<Limit>& limits) {
  const auto worst = std::ranges::max_element(limits, {}, &Limit::outcome);
  return worst == limits.end() || worst->outcome == LoadOutcome::kLoads ? Limit() : *worst;
}

double PlannedLayers::weights_in(const LayerNames& names) const {
  const auto size = [&](const QuantizedLayer& layer) {
    return names.contains(layer.module) ? layer.rows * layer.columns : 0;
  };
  return static_cast<double>(sum_over(sets, [&](const auto& set) { return sum_over(set, size); }));
}

std::string InferenceRuntime::what_it_does(LoadOutcome outcome) const {
  if (outcome == LoadOutcome::kUnknown) return fmt::format("It is unknown whether {} loads", name);
  return name + (outcome == LoadOutcome::kMisreads ? " misreads" : " refuses");
}

RuntimeSupport InferenceRuntime::support(const std::vector<Limit>& limits) const {
  constexpr std::array kStatuses = {"loads", "unknown", "misreads", "refuses"};
  Limit worst = worst_of(limits);
  const auto usage = std::ranges::find(limits, Limit::kUsage, &Limit::topic);
  if (usage != limits.end() && worst.outcome <= LoadOutcome::kUnknown)
    worst.message += (worst.message.empty() ? "" : " ") + usage->message;
  return {name, release(), kStatuses[static_cast<size_t>(worst.outcome)], worst.message};
}

InferenceRuntimes RuntimeChoice::candidates() const {
  if (is_default) return all_runtimes();
  return named != nullptr ? InferenceRuntimes{named} : InferenceRuntimes();
}

InferenceRuntimes RuntimeChoice::targets(const Architecture& architecture) const {
  InferenceRuntimes runtimes = candidates();
  if (!is_default) return runtimes;
  const auto priority = [&](const InferenceRuntime* one) { return one->priority(architecture); };
  std::erase_if(runtimes, [&](auto* one) { return priority(one) == InferenceRuntime::kIgnored; });
  std::ranges::stable_sort(runtimes, std::greater(), priority);
  return runtimes;
}

std::vector<std::string> runtime_names() {
  auto names = map_to_vector(all_runtimes(), &InferenceRuntime::key);
  names.emplace_back("none");
  return names;
}

RuntimeChoice parse_runtime(const std::string& text) {
  if (text.empty()) return {};
  const Json value = Json::parse("null", "--runtime").holding(Json::text(text));
  const size_t index = value.choice(runtime_names());
  const InferenceRuntimes all = all_runtimes();
  return {.is_default = false, .named = index < all.size() ? all[index] : nullptr};
}

std::vector<RuntimeSupport> runtime_support(const RuntimeView& view) {
  return map_to_vector(all_runtimes(), [&](auto* one) { return one->support(one->limits(view)); });
}

std::vector<RuntimeSupport> runtime_support(const Source& source) {
  Log guesses;
  return runtime_support(RuntimeView(source, index_layers(source, guesses)));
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
