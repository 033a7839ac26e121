#include "runtimes/architecture_limits.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "quant/configs/load_guard.h"
#include "runtimes/dequantizing.h"
#include "runtimes/target_lists.h"

namespace burnish {
namespace {

class ArchitectureJudge {
 public:
  ArchitectureJudge(const RuntimeView& view, RuntimeId runtime)
      : view_(view),
        architecture_(view.source.architecture),
        runtime_(runtime),
        dequantizes_(runtime == kTransformers && view.dequantizes()) {}

  std::vector<Limit> run() {
    if (has_guard(view_.section, runtime_)) {
      add(LoadOutcome::kRefuses, Limit::kGuard, guard_key(runtime_), "this checkpoint",
          fmt::format("it would run wrong weights, so `{}` in the config makes it stop",
                      guard_key(runtime_)));
    } else if (judge_dense_model()) {
      judge_layers();
      judge_experts();
      if (view_.is_compressed_tensors() && architecture_.is_verified(runtime_) && !dequantizes_)
        judge_lists();
    }
    return std::move(limits_);
  }

 private:
  void add(LoadOutcome outcome, std::string_view topic, const std::string& subject,
           const std::string& what, const std::string& reason, bool convertible = false) {
    if (outcome == LoadOutcome::kLoads) return;
    limits_.push_back({runtime_, outcome, topic, subject,
                       fmt::format("{} {}: {}.", what_it_does(runtime_, outcome), what, reason),
                       convertible});
  }

  // Adds an unknown outcome, unless the whole architecture is already reported as unknown.
  void add_unknown(std::string_view topic, const std::string& subject, const std::string& reason) {
    if (architecture_.is_verified(runtime_))
      add(LoadOutcome::kUnknown, topic, subject, "this checkpoint", reason);
  }

  [[nodiscard]] std::string model() const {
    const std::string& name = architecture_.class_name();
    return name.empty() ? fmt::format("a \"{}\" model", view_.source.model_type()) : name;
  }

  // Returns whether the runtime may load the model at all.
  bool judge_dense_model() {
    LoadOutcome outcome = LoadOutcome::kUnknown;
    std::string reason = architecture_.class_name().empty()
                             ? "the config names no `architectures`"
                             : "this architecture has not been tested with that runtime";
    if (runtime_ == kVllm && architecture_.was_dropped_by_vllm()) {
      outcome = LoadOutcome::kRefuses;
      reason = "it has dropped this architecture";
    } else if (architecture_.is_verified(runtime_)) {
      const LoadFailures& failures = architecture_.failures();
      const LoadOutcome dense = failures.outcome(runtime_, kDenseStorage);
      outcome = view_.method.empty() ? dense : failures.outcome(runtime_, kAnyQuantizedStorage);
      reason = dense == LoadOutcome::kLoads
                   ? "its loader for this architecture does not support such a quantized model"
                   : "it does not load the dense model either";
      if (outcome == LoadOutcome::kUnknown)
        reason = "no tiny model of this architecture could be tested with that runtime";
    }
    add(outcome, Limit::kSource, kConfigFile, model(), reason);
    return outcome <= LoadOutcome::kUnknown;
  }

  void judge_layers() {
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
      if (encoding != nullptr) judge_layer(module, *encoding, facts);
      if (encoding == nullptr && facts && layer->role == Role::kLinear)
        judge_awq_list(module, *facts);
    }
    if (!view_.method.empty() && !view_.is_compressed_tensors() && !is_tried_dialect()) {
      add_unknown(
          "unknown storage", kConfigFile,
          fmt::format("`quant_method: {}` has not been tested with that runtime", view_.method));
    }
  }

  // AWQ's config lists dense layers by their stored names, and vLLM searches for those as
  // substrings of its own module names.
  void judge_awq_list(const std::string& module, const LayerFacts& facts) {
    if (runtime_ != kVllm || view_.method != awq_dialect().method) return;
    const std::string listed = architecture_.renamed_by_vllm(module);
    const auto has_it = [&](const std::string& name) {
      return name.find(listed) != std::string::npos;
    };
    if (facts.vllm_names.empty() || std::ranges::any_of(facts.vllm_names, has_it)) return;
    add_unknown("unknown list", module,
                fmt::format("it calls the dense layer {} {}, and may assume that it is quantized",
                            module, facts.vllm_module()));
  }

  // transformers needs other packages for AWQ and GPTQ.
  [[nodiscard]] bool is_tried_dialect() const {
    return runtime_ == kVllm &&
           (view_.method == awq_dialect().method || view_.method == gptq_dialect().method);
  }

  void judge_layer(const std::string& module, const Encoding& encoding,
                   const std::optional<LayerFacts>& facts) {
    if (!view_.is_compressed_tensors() && !is_tried_dialect()) return;
    const std::string_view storage = storage_kind(encoding, view_.method);
    const std::string scheme =
        view_.is_compressed_tensors() ? encoding.weights.description() : view_.method;
    const LoadOutcome whole =
        dequantizes_ ? LoadOutcome::kLoads : architecture_.failures().outcome(runtime_, storage);
    if (storage.empty() || whole == LoadOutcome::kUnknown ||
        (dequantizes_ && !architecture_.can_dequantize(storage))) {
      return add_unknown("unknown storage", module,
                         fmt::format("{} has not been tested in {}", scheme, model()));
    }
    // transformers fails here because it applies the scheme to other tensors too, and it picks only
    // one of a config's schemes for those.
    if (whole == LoadOutcome::kRefuses && runtime_ == kTransformers && storage != "asymmetric" &&
        view_.has_several_encodings()) {
      add_unknown(
          "unknown storage", module,
          fmt::format("it fails on {} alone, but may not fail on a mix of schemes", scheme));
    } else {
      add(whole, "storage", module, model(),
          fmt::format("its loader for this architecture fails on {}", scheme));
    }
    if (!facts) return;
    const LoadOutcome outcome = layer_outcome(module, *facts, runtime_, storage, dequantizes_);
    if (outcome == LoadOutcome::kUnknown) {
      add_unknown("unknown storage", module,
                  fmt::format("{} has not been tested as {}", module, scheme));
    } else if (!is_expert(module)) {
      add(outcome, "quantized layer", module, module,
          fmt::format("its loader for {} does not support that layer as {}{}", model(), scheme,
                      other_schemes(*facts->failures)));
    } else if (outcome != LoadOutcome::kLoads) {
      add(outcome, "quantized experts", experts_of(module), experts_of(module),
          fmt::format("its loader for {} does not support experts as {}{}", model(), scheme,
                      other_schemes(*facts->failures)));
    } else {
      judge_quantized_layout(experts_of(module));
    }
  }

  [[nodiscard]] std::string other_schemes(const LoadFailures& failures) const {
    std::vector<std::string> names;
    for (const char* name : {"W4A16", "FP8_DYNAMIC", "NVFP4A16", "MXFP4A16"}) {
      const std::string_view storage =
          storage_kind(find_preset(name), compressed_tensors_dialect().method);
      if (failures.outcome(runtime_, storage) == LoadOutcome::kLoads) names.emplace_back(name);
    }
    return names.empty() ? ", or in any common scheme" : ". It supports " + list_of(names);
  }

  // The facts about quantized experts hold for the layout that Burnish writes.
  void judge_quantized_layout(const std::string& experts) {
    const ExpertFacts& facts = architecture_.experts();
    const bool joined = facts.joined && view_.is_compressed_tensors();
    if (runtime_ == kVllm && joined != view_.joined_experts) {
      add(LoadOutcome::kMisreads, "expert layout", experts, experts,
          fmt::format("its loader for {} expects quantized experts under other names", model()),
          true);
    }
    if (runtime_ == kTransformers && !facts.text_type.empty() &&
        !text_config_of(view_.config)["model_type"].equals(facts.text_type)) {
      add(LoadOutcome::kMisreads, "expert layout", experts, experts,
          fmt::format("it stacks quantized experts only if `text_config` has the model type \"{}\"",
                      facts.text_type),
          true);
    }
  }

  // A loader that fails on every layout of dense experts beside packed layers decides from the
  // experts alone whether all layers are packed.
  bool judge_packing_by_experts() {
    const auto fails = [&](const auto& layout) {
      return layout.second.outcome(runtime_, "packed") == LoadOutcome::kRefuses;
    };
    const auto& layouts = architecture_.experts().dense_layouts;
    if (runtime_ != kVllm || layouts.empty() || !std::ranges::all_of(layouts, fails)) return false;
    std::set<bool> packed;  // For each packed set of layers, whether it belongs to an expert.
    for (const std::vector<QuantizedLayer>& set : view_.sets) {
      if (set[0].format().name.ends_with("pack-quantized")) packed.insert(is_expert(set[0].module));
    }
    if (!packed.empty() && !packed.contains(true)) {
      add(LoadOutcome::kRefuses, "dense experts", kConfigFile, model(),
          "its loader accepts packed layers only if experts are packed too");
    }
    return !packed.empty();
  }

  void judge_experts() {
    if (judge_packing_by_experts()) return;
    const std::string_view storage =
        storage_beside_experts(view_.sets.empty() ? nullptr : &view_.sets[0][0].encoding);
    for (const auto& [experts, layout] : view_.dense_experts) {
      LoadOutcome outcome = dense_layout_outcome(architecture_, layout, runtime_, storage);
      // transformers, up to at least 5.21, raises no error and leaves these experts randomly
      // initialized.
      if (runtime_ == kTransformers && outcome == LoadOutcome::kRefuses && storage != kDenseStorage)
        outcome = LoadOutcome::kMisreads;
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
    // If transformers has no conversion rule for an architecture, it leaves the stacked experts
    // randomly initialized.
    const Json stacks = view_.section[kSourceExperts]["stacks"];
    if (runtime_ == kTransformers && architecture_.experts().dense_layouts.empty() &&
        !stacks.is_empty()) {
      add(LoadOutcome::kMisreads, "quantized experts", kConfigFile, "this checkpoint, most likely",
          "it keeps experts in stacks, and is not known to stack this architecture's quantized "
          "ones");
    }
  }

  void judge_lists() {
    const TargetLists lists(view_.section, architecture_);
    const auto judge = [&](const std::string& module, Role role) {
      const std::optional<LayerFacts> facts = architecture_.layer(module);
      if (!facts || !facts->is_exact || facts->kind == LayerFacts::kMtp) return;
      const Encoding* stored = view_.encoding_of(module);
      const TargetLists::Reading reading = lists.read(runtime_, module, *facts, role, stored);
      if (reading == TargetLists::kAgrees) return;
      const std::string& name = runtime_ == kVllm ? facts->vllm_names[0] : facts->transformers_name;
      add(reading == TargetLists::kDiffers ? LoadOutcome::kMisreads : LoadOutcome::kUnknown,
          Limit::kLists, module, module,
          fmt::format("it calls that layer {}, and by that name `targets` and `ignore` do not say "
                      "that it is {}",
                      name.empty() ? "\"\"" : name,
                      stored != nullptr ? stored->description() : "dense"),
          true);
    };
    for (const LinearLayer* layer : view_.layer_index.layers()) {
      if (!is_later_expert(layer->stored_name)) judge(layer->stored_name, layer->role);
    }
  }

  const RuntimeView& view_;
  const Architecture& architecture_;
  RuntimeId runtime_;
  bool dequantizes_;  // If true, transformers ignores `targets` and `ignore` and uses the tensors.
  std::vector<Limit> limits_;
};

}  // namespace

std::string_view storage_kind(const Encoding& encoding, std::string_view method) {
  if (method == awq_dialect().method || method == gptq_dialect().method) return method;
  if (method != compressed_tensors_dialect().method) return "";
  const Format* format = encoding.format;
  const Scheme& weights = encoding.weights;
  if (format == &nvfp4_format()) return "nvfp4";
  if (format == &mxfp4_format() || format == &mxfp6_format()) return "mxfp4";
  if (format == &mxfp8_format()) return "mxfp8";
  if (format->name == pack_quantized_format().name)
    return weights.grid.symmetric ? "packed" : "asymmetric";
  if (format == &marlin24_format()) return "";
  return weights.grid.floating ? "fp8" : "int8";
}

std::vector<Limit> architecture_limits(const RuntimeView& view, RuntimeId runtime) {
  return ArchitectureJudge(view, runtime).run();
}

}  // namespace burnish
