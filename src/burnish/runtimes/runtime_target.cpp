#include "runtimes/runtime_target.h"

namespace burnish {

std::vector<std::string> runtime_names() { return {"vllm", "transformers", "none"}; }

RuntimeChoice parse_runtime(const std::string& text) {
  if (text.empty()) return RuntimeChoice::kAuto;
  const size_t index =
      Json::parse("null", "--runtime").holding(Json::text(text)).choice(runtime_names());
  return std::array{RuntimeChoice::kVllm, RuntimeChoice::kTransformers,
                    RuntimeChoice::kNone}[index];
}

RuntimeTarget::RuntimeTarget(RuntimeChoice choice, const Architecture& architecture) {
  if (choice == RuntimeChoice::kVllm) required = kVllm;
  if (choice == RuntimeChoice::kTransformers) required = kTransformers;
  if (choice != RuntimeChoice::kAuto) return;
  const bool fails =
      architecture.is_verified(kVllm) &&
      architecture.failures().outcome(kVllm, kAnyQuantizedStorage) >= LoadOutcome::kMisreads;
  const bool has_it = architecture.class_name().empty() || architecture.is_in_vllm();
  required = has_it && !fails ? kVllm : kTransformers;
  if (!fails && !architecture.was_dropped_by_vllm())
    wanted = required == kVllm ? kTransformers : kVllm;
}

std::vector<RuntimeId> RuntimeTarget::runtimes() const {
  std::vector<RuntimeId> both;
  if (required) both.push_back(*required);
  if (wanted) both.push_back(*wanted);
  return both;
}

}  // namespace burnish
