#include "runtimes/recorded_runtime.h"

#include <algorithm>

#include "quant/configs/load_guard.h"

namespace burnish {
namespace {

std::string supported_schemes(const LoadFailures& failures, RuntimeId runtime) {
  std::vector<std::string> names;
  for (const char* name : {"W4A16", "FP8_DYNAMIC", "NVFP4A16", "MXFP4A16"}) {
    const std::string_view storage =
        storage_kind(find_preset(name), kCompressedTensorsDialect.method);
    if (failures.outcome(runtime, storage) == LoadOutcome::kLoads) names.emplace_back(name);
  }
  return names.empty() ? ", or in any common scheme" : ". It supports " + list_of(names);
}

}  // namespace

std::string_view storage_kind(const Encoding& encoding, std::string_view method) {
  if (method == kAwqDialect.method || method == kGptqDialect.method) return method;
  if (method != kCompressedTensorsDialect.method) return "";
  const Format* format = encoding.format;
  const Scheme& weights = encoding.weights;
  if (format == &kNvfp4Format) return "nvfp4";
  if (format == &kMxfp4Format || format == &kMxfp6Format) return "mxfp4";
  if (format == &kMxfp8Format) return "mxfp8";
  if (format->name == kPackQuantizedFormat.name)
    return weights.grid.symmetric ? "packed" : "asymmetric";
  if (format != &kIntQuantizedFormat && format != &kFloatQuantizedFormat &&
      format != &kNaiveQuantizedFormat)
    return "";
  return weights.grid.floating ? "fp8" : "int8";
}

LoadOutcome RecordedRuntime::dense_experts_outcome(const Architecture& architecture,
                                                   const ExpertLayout& layout,
                                                   std::string_view storage) const {
  for (const auto& [known, failures] : architecture.experts().dense_layouts) {
    if (known == layout) return failures.outcome(id, storage);
  }
  return LoadOutcome::kUnknown;
}

bool RecordedRuntime::add_load_guard(Json& config) const {
  config = with_quantization(config, with_guard(quantization_section(config), id));
  return true;
}

LoadOutcome RecordedRuntime::layer_outcome(const std::string& module, const LayerFacts& facts,
                                           std::string_view storage, bool dequantizes) const {
  const LoadOutcome outcome = facts.failures->outcome(id, storage);
  const bool loads_as_dense =
      dequantizes && !is_expert(module) && facts.kind == LayerFacts::kLinear;
  return loads_as_dense && outcome != LoadOutcome::kUnknown ? LoadOutcome::kLoads : outcome;
}

std::optional<LayerNames> RecordedRuntime::failing_layers(const PlannedLayers& planned,
                                                          bool dequantizes) const {
  const Architecture& architecture = planned.source.architecture;
  LayerNames names;
  for (const std::vector<QuantizedLayer>& set : planned.sets) {
    const std::string_view storage = storage_kind(set[0].encoding, planned.method);
    if (storage.empty()) continue;
    if (!dequantizes && architecture.failures().outcome(id, storage) >= LoadOutcome::kMisreads)
      return std::nullopt;
    for (const QuantizedLayer& layer : set) {
      const std::optional<LayerFacts> facts = architecture.layer(layer.module);
      if (!facts ||
          layer_outcome(layer.module, *facts, storage, dequantizes) < LoadOutcome::kMisreads)
        continue;
      if (is_expert(layer.module)) return std::nullopt;
      names.insert(layer.module);
    }
  }
  const auto is_named = [&](const LinearLayer& layer) { return names.contains(layer.stored_name); };
  for (const std::vector<LinearLayer>& set : planned.layer_index.sets) {
    if (std::ranges::none_of(set, is_named)) continue;
    for (const LinearLayer& layer : set) names.insert(layer.stored_name);
  }
  return names;
}

void ArchitectureJudge::judge_architecture() {
  if (has_guard(view_.section, runtime_.id)) {
    const char* key = guard_key(runtime_.id);
    add(LoadOutcome::kRefuses, Limit::kGuard, key, "this checkpoint",
        fmt::format("it would run wrong weights, so `{}` in the config makes it stop", key));
  } else if (judge_dense_model()) {
    judge_layers();
    judge_dense_experts();
    if (view_.is_compressed_tensors() && architecture_.is_verified(runtime_.id) && !dequantizes_)
      judge_lists();
  }
}

bool ArchitectureJudge::judge_dense_model() {
  LoadOutcome outcome = LoadOutcome::kUnknown;
  std::string reason = architecture_.class_name().empty()
                           ? "the config names no `architectures`"
                           : "this architecture has not been tested with that runtime";
  if (architecture_.is_verified(runtime_.id)) {
    const LoadFailures& failures = architecture_.failures();
    const LoadOutcome dense = failures.outcome(runtime_.id, kDenseStorage);
    outcome = view_.method.empty() ? dense : failures.outcome(runtime_.id, kAnyQuantizedStorage);
    reason = dense == LoadOutcome::kLoads
                 ? "its loader for this architecture does not support such a quantized model"
                 : "it does not load the dense model either";
    if (outcome == LoadOutcome::kUnknown)
      reason = "no tiny model of this architecture could be tested with that runtime";
  }
  add(outcome, Limit::kSource, kConfigFile, model(), reason);
  return outcome <= LoadOutcome::kUnknown;
}

void ArchitectureJudge::judge_layers() {
  for (const LinearLayer* layer : view_.layer_index.layers()) {
    const std::string& module = layer->stored_name;
    if (is_later_expert(module) || layer->role == Role::kMtp) continue;
    const std::optional<LayerFacts> facts = architecture_.layer(module);
    const Encoding* encoding = view_.encoding_of(module);
    if (facts && facts->kind == LayerFacts::kMtp) continue;
    // Whether a head or an embedding has a tensor of its own depends on the config.
    const bool matters =
        encoding != nullptr || (layer->role != Role::kHead && layer->role != Role::kEmbedding);
    if (matters && !(facts && facts->is_exact)) {
      add_unknown("unknown layer", module,
                  fmt::format("the {} that was tested has no layer like {}", model(), module));
    }
    if (encoding != nullptr && is_tested_method()) judge_layer(module, *encoding, facts);
    if (encoding == nullptr && facts && layer->role == Role::kLinear)
      judge_dense_layer(module, *facts);
  }
  if (view_.method.empty() || is_tested_method()) return;
  add_unknown(
      "unknown storage", kConfigFile,
      fmt::format("`quant_method: {}` has not been tested with that runtime", view_.method));
}

void ArchitectureJudge::judge_layer(const std::string& module, const Encoding& encoding,
                                    const std::optional<LayerFacts>& facts) {
  const std::string_view storage = storage_kind(encoding, view_.method);
  const std::string scheme =
      view_.is_compressed_tensors() ? encoding.weights.description() : view_.method;
  const LoadOutcome whole =
      dequantizes_ ? LoadOutcome::kLoads : architecture_.failures().outcome(runtime_.id, storage);
  if (storage.empty() || whole == LoadOutcome::kUnknown ||
      (dequantizes_ && !architecture_.can_dequantize(storage))) {
    return add_unknown("unknown storage", module,
                       fmt::format("{} has not been tested in {}", scheme, model()));
  }
  judge_storage(whole, module, scheme);
  if (!facts) return;
  const LoadOutcome outcome = runtime_.layer_outcome(module, *facts, storage, dequantizes_);
  const bool expert = is_expert(module);
  const std::string subject = expert ? experts_of(module) : module;
  if (outcome == LoadOutcome::kUnknown) {
    add_unknown("unknown storage", module,
                fmt::format("{} has not been tested as {}", module, scheme));
  } else if (outcome != LoadOutcome::kLoads) {
    add(outcome, expert ? "quantized experts" : "quantized layer", subject, subject,
        fmt::format("its loader for {} does not support {} as {}{}", model(),
                    expert ? "experts" : "that layer", scheme,
                    supported_schemes(*facts->failures, runtime_.id)));
  } else if (expert) {
    judge_quantized_layout(subject);
  }
}

void ArchitectureJudge::judge_storage(LoadOutcome outcome, const std::string& module,
                                      const std::string& scheme) {
  add(outcome, "storage", module, model(), "its loader for this architecture fails on " + scheme);
}

void ArchitectureJudge::judge_dense_experts() {
  const std::string_view storage =
      storage_beside_experts(view_.sets.empty() ? nullptr : &view_.sets[0][0].encoding);
  for (const auto& [experts, layout] : view_.dense_experts) {
    const LoadOutcome outcome = runtime_.dense_experts_outcome(architecture_, layout, storage);
    if (outcome == LoadOutcome::kUnknown) {
      add_unknown("unknown layout", experts, "its layout of experts has not been tested");
    } else if (view_.method.empty() || view_.is_compressed_tensors()) {
      add(outcome, "dense experts", experts, experts,
          fmt::format("its loader for {} does not support dense experts {}{}", model(),
                      layout.stacks.empty() ? "one by one" : "in such stacks",
                      storage == kDenseStorage ? "" : " beside quantized layers"),
          true);
    }
  }
}

void ArchitectureJudge::add(LoadOutcome outcome, std::string_view topic, const std::string& subject,
                            const std::string& what, const std::string& reason, bool convertible) {
  if (outcome == LoadOutcome::kLoads) return;
  const std::string text = fmt::format("{} {}: {}.", runtime_.what_it_does(outcome), what, reason);
  limits_.push_back({outcome, topic, subject, text, convertible});
}

void ArchitectureJudge::add_unknown(std::string_view topic, const std::string& subject,
                                    const std::string& reason) {
  if (architecture_.is_verified(runtime_.id))
    add(LoadOutcome::kUnknown, topic, subject, "this checkpoint", reason);
}

void ArchitectureJudge::add_list_outcome(LoadOutcome outcome, const std::string& module,
                                         const std::string& name) {
  if (outcome == LoadOutcome::kLoads) return;
  const Encoding* stored = view_.encoding_of(module);
  add(outcome, Limit::kLists, module, module,
      fmt::format("it calls that layer {}, and by that name `targets` and `ignore` do not say "
                  "that it is {}",
                  name.empty() ? "\"\"" : name,
                  stored != nullptr ? stored->description() : "dense"),
      true);
}

std::vector<std::pair<const LinearLayer*, LayerFacts>> ArchitectureJudge::layers_with_facts()
    const {
  std::vector<std::pair<const LinearLayer*, LayerFacts>> layers;
  for (const LinearLayer* layer : view_.layer_index.layers()) {
    if (is_later_expert(layer->stored_name)) continue;
    const std::optional<LayerFacts> facts = architecture_.layer(layer->stored_name);
    if (facts && facts->is_exact && facts->kind != LayerFacts::kMtp)
      layers.emplace_back(layer, *facts);
  }
  return layers;
}

std::string ArchitectureJudge::model() const {
  const std::string& name = architecture_.class_name();
  return name.empty() ? fmt::format("a \"{}\" model", view_.source.model_type()) : name;
}

}  // namespace burnish
