#include "runtimes/vllm.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "runtimes/recorded_runtime.h"
#include "runtimes/vllm_lists.h"

namespace burnish {
namespace {

constexpr int64_t kMostRanks = 16;
// Any scheme that runs on some GPU runs on this compute capability.
constexpr int kWidestCapability = 90;

// Layers whose shapes do not suit a kernel stay dense only up to this fraction of the weights.
// Beyond it, another scheme is the better remedy.
constexpr double kMostMisfits = 0.05;

class Vllm final : public RecordedRuntime {
 public:
  Vllm() : RecordedRuntime(kVllm) {}

  [[nodiscard]] std::vector<Limit> limits(const RuntimeView& view) const override {
    return judge_for_vllm(view, {}).limits;
  }

  [[nodiscard]] Priority priority(const Architecture& model) const override {
    const bool fails = model.is_verified(id) &&
                       model.failures().outcome(id, kAnyQuantizedStorage) >= LoadOutcome::kMisreads;
    if (fails || model.was_dropped_by_vllm()) return kIgnored;
    return model.class_name().empty() || model.is_in_vllm() ? kMayBeRequired : kWanted;
  }

  [[nodiscard]] bool fuses_layers() const override { return true; }

  [[nodiscard]] LayerNames must_stay_dense(const PlannedLayers& planned) const override {
    std::optional<LayerNames> names = failing_layers(planned, /*dequantizes=*/false);
    if (!names) return {};
    LayerNames misfits;
    for (const std::vector<QuantizedLayer>& set : planned.sets) {
      if (is_expert(set[0].module)) continue;
      VllmShard whole{.layer = set[0], .columns = set[0].columns, .method = planned.method};
      for (const QuantizedLayer& layer : set) whole.rows.push_back(layer.rows);
      if (choose_vllm_kernel(whole, kWidestCapability).topic != Limit::kShard) continue;
      for (const QuantizedLayer& layer : set) misfits.insert(layer.module);
    }
    if (planned.weights_in(misfits) <= kMostMisfits * planned.weights) names->merge(misfits);
    return *names;
  }

  [[nodiscard]] bool joins_experts(const Architecture& model) const override {
    return model.experts().joined;
  }

  [[nodiscard]] FindingKind finding_for(const Limit& limit, bool required) const override {
    if (limit.outcome == LoadOutcome::kLoads) return {"vllm-slow", Severity::kWarning};
    if (limit.outcome == LoadOutcome::kMisreads) return {"vllm-misreads", Severity::kFault};
    return {"vllm-refuses", required ? Severity::kFault : Severity::kWarning};
  }
};

const Vllm& vllm() {
  static const Vllm kRuntime;
  return kRuntime;
}

// Without a family, the layers' names show how vLLM's tensor parallelism splits them.
TensorParallelLayout guess_splits(const RuntimeView& view) {
  using enum TensorParallelLayout::Axis;
  const Json& whole = view.source.checkpoint().config();
  const Json config = whole["text_config"].or_else(whole);
  const auto count = [&](const char* key) {
    const std::string text = config[key].dump();  // Some models have a list here.
    return text.size() < 8 ? std::atoll(text.c_str()) : 0;
  };
  const int64_t heads = count("num_attention_heads");
  const int64_t kv_heads = count("num_key_value_heads") > 0 ? count("num_key_value_heads") : heads;
  if (heads <= 0) return {};
  TensorParallelLayout layout;
  layout.heads.emplace(heads, kv_heads);
  const Selector row_parallel(
      R"(re:.*\.(o_proj|out_proj|down_proj|dense|dense_4h_to_h|fc2|w2|wo)$)");
  const Selector keys(R"(re:.*\.[kv]_proj$)");
  const Selector column_parallel(R"(re:.*\.((q|q_b|kv_b|qkv|gate|up|gate_up)_proj|fc1|w[13])$)");
  for (const std::vector<LinearLayer>& set : view.layer_index.sets) {
    for (const LinearLayer& layer : set) {
      if (column_parallel.matches(layer.name, "")) layout.splits[layer.name] = {kOutputs};
      if (keys.matches(layer.name, "")) layout.splits[layer.name] = {kKvHeads, kv_heads};
      if (!row_parallel.matches(layer.name, "")) continue;
      layout.splits[layer.name] = {kInputs};
      layout.widths.insert(layer.weight.columns());
    }
  }
  return layout;
}

// Returns how vLLM splits each layer, by the layer's name in the checkpoint. Vision towers, routers
// and heads count as not split, since vLLM can pad or replicate them.
TensorParallelLayout find_splits(const RuntimeView& view) {
  const std::optional<Model>& model = view.source.model;
  if (!model) return guess_splits(view);
  TensorParallelLayout layout;
  for (const BlockSpec& block : model->spec().blocks) {
    for (const SublayerSpec& sublayer : block.sublayers) sublayer.kind->add_vllm_splits(layout);
  }
  for (const auto& [name, split] : std::exchange(layout.splits, {}))
    layout.splits[model->parameters().stored_name(name)] = split;
  return layout;
}

class VllmJudge final : ArchitectureJudge {
 public:
  VllmJudge(const RuntimeView& view, const VllmTarget& target)
      : ArchitectureJudge(view, vllm(), /*dequantizes=*/false), target_(target) {}

  VllmVerdict run() {
    judge_architecture();
    judge_config();
    judge_fused_layers();
    const bool divides = judge_ranks();
    for (const std::vector<QuantizedLayer>& set : view_.sets)
      judge(set, divides ? target_.ranks : 1);
    return {std::move(kernels_), std::move(limits_)};
  }

  [[nodiscard]] std::vector<int64_t> sizes() const {
    std::vector<int64_t> sizes;
    for (int64_t ranks = 1; !layout_.heads.empty() && ranks <= kMostRanks; ++ranks) {
      const auto misfits = [&](const std::vector<QuantizedLayer>& set) {
        return choose(set, set[0].encoding, ranks).topic == Limit::kShard;
      };
      if (ranks == 1 || (!view_.rotates && undivided_size(ranks).empty() &&
                         std::ranges::none_of(view_.sets, misfits))) {
        sizes.push_back(ranks);
      }
    }
    return sizes;
  }

 private:
  using enum TensorParallelLayout::Axis;

  bool judge_dense_model() override {
    if (!architecture_.was_dropped_by_vllm()) return ArchitectureJudge::judge_dense_model();
    add(LoadOutcome::kRefuses, Limit::kSource, kConfigFile, model(),
        "it has dropped this architecture");
    return false;
  }

  [[nodiscard]] bool is_tested_method() const override {
    return view_.is_compressed_tensors() || view_.method == kAwqDialect.method ||
           view_.method == kGptqDialect.method;
  }

  // AWQ's config lists dense layers by their stored names, and vLLM searches for those as
  // substrings of its own module names.
  void judge_dense_layer(const std::string& module, const LayerFacts& facts) override {
    if (view_.method != kAwqDialect.method) return;
    const std::string listed = architecture_.renamed_by_vllm(module);
    const auto has_it = [&](const std::string& name) { return name.find(listed) != name.npos; };
    if (facts.vllm_names.empty() || std::ranges::any_of(facts.vllm_names, has_it)) return;
    add_unknown("unknown list", module,
                fmt::format("it calls the dense layer {} {}, and may assume that it is quantized",
                            module, facts.vllm_module()));
  }

  void judge_quantized_layout(const std::string& experts) override {
    const bool joins = runtime_.joins_experts(architecture_) && view_.is_compressed_tensors();
    if (joins == view_.joined_experts) return;
    add(LoadOutcome::kMisreads, "expert layout", experts, experts,
        fmt::format("its loader for {} expects quantized experts under other names", model()),
        true);
  }

  // A loader that fails on every layout of dense experts beside packed layers decides from the
  // experts alone whether all layers are packed.
  void judge_dense_experts() override {
    const auto fails = [](const auto& layout) {
      return layout.second.outcome(kVllm, "packed") == LoadOutcome::kRefuses;
    };
    const auto& layouts = architecture_.experts().dense_layouts;
    std::set<bool> packed;  // For each packed set of layers, whether it belongs to an expert.
    for (const std::vector<QuantizedLayer>& set : view_.sets) {
      if (set[0].format().name.ends_with("pack-quantized")) packed.insert(is_expert(set[0].module));
    }
    if (packed.empty() || layouts.empty() || !std::ranges::all_of(layouts, fails)) {
      ArchitectureJudge::judge_dense_experts();
    } else if (!packed.contains(true)) {
      add(LoadOutcome::kRefuses, "dense experts", kConfigFile, model(),
          "its loader accepts packed layers only if experts are packed too");
    }
  }

  void judge_lists() override {
    const VllmLists lists(view_.section, architecture_);
    for (const auto& [layer, facts] : layers_with_facts()) {
      const Encoding* stored = view_.encoding_of(layer->stored_name);
      add_list_outcome(lists.outcome(*layer, facts, stored), layer->stored_name,
                       facts.vllm_module());
    }
  }

  // Names a size of the model that `ranks` does not divide, such as "9 heads", or returns "".
  [[nodiscard]] std::string undivided_size(int64_t ranks) const {
    for (const auto& [heads, kv_heads] : layout_.heads) {
      if (heads % ranks != 0) return fmt::format("{} heads", heads);
      if (kv_heads % ranks != 0 && ranks % kv_heads != 0)
        return fmt::format("{} KV heads", kv_heads);
    }
    for (const int64_t width : layout_.widths) {
      if (width % ranks != 0) return fmt::format("width of {}", width);
    }
    return "";
  }

  // Returns the kernel for one rank's shard of fused layers, if they were stored in `encoding`.
  [[nodiscard]] VllmChoice choose(const std::vector<QuantizedLayer>& set, const Encoding& encoding,
                                  int64_t ranks) const {
    VllmShard shard{.layer = set[0], .method = view_.method, .bf16 = bf16_};
    if (encoding != set[0].encoding) {
      shard.layer = {set[0].module, encoding, set[0].rows, set[0].columns};
      shard.method = kCompressedTensorsDialect.method;
    }
    for (const QuantizedLayer& layer : set) {
      const auto found = layout_.splits.find(layer.module);
      const auto [axis, kv_heads] =
          found == layout_.splits.end() ? TensorParallelLayout::Split() : found->second;
      // With fewer KV heads than ranks, several ranks hold the same one.
      const int64_t pieces = axis == kKvHeads ? std::min(ranks, kv_heads) : ranks;
      shard.rows.push_back(layer.rows / (axis == kOutputs || axis == kKvHeads ? pieces : 1));
      shard.columns = layer.columns / (axis == kInputs ? ranks : 1);
    }
    VllmChoice choice = choose_vllm_kernel(shard, capability_);
    if (!choice.convertible || !shard.layer.scheme().divides(shard.layer.columns)) return choice;
    // Do not advise converting if vLLM would refuse the converted layer too.
    shard.layer = kCompressedTensorsDialect.adopt(shard.layer);
    shard.method = kCompressedTensorsDialect.method;
    VllmChoice converted = choose_vllm_kernel(shard, capability_);
    return converted.kernel.empty() ? converted : choice;
  }

  void refuse(std::string_view topic, const std::string& subject, const std::string& reason,
              const std::string& advice, bool convertible = false) {
    add(LoadOutcome::kRefuses, topic, subject, subject, reason, convertible);
    limits_.back().message += advice;
  }

  void judge_config() {
    const Json& section = view_.section;
    if (!view_.is_compressed_tensors()) return;
    if (!section["sparsity_config"]["targets"].is_empty()) {
      refuse(Limit::kSparse, "sparsity_config", "it has dropped its sparse kernels",
             " Stored dense, the same zeros load, but run no faster.", true);
    }
    for (const auto& [name, group] : section["config_groups"].or_else(Json::object({})).members()) {
      if (group.is_array()) {
        refuse(Limit::kShorthand, "the group " + name,
               "it needs the scheme's fields, not a preset's name", "", true);
      } else if (const Json format = group["format"].or_else(section["format"]);
                 !group["weights"].is_null() &&
                 (format.is_null() || format.equals("mixed-precision"))) {
        refuse(Limit::kShorthand, "the group " + name, "it needs an explicit `format`", "", true);
      }
    }
    if (view_.attention && view_.attention->grid != kFp8) {
      refuse("cache", "kv_cache_scheme",
             "it supports only FP8, not " + view_.attention->description(), "");
    }
  }

  // vLLM has one scheme for each of its modules, and one module holds all the experts of a block.
  void judge_fused_layers() {
    std::map<std::string, const LinearLayer*> firsts;
    std::set<std::string> mixed;
    for (const std::span<const LinearLayer> set : all_sets(view_.layer_index)) {
      for (const LinearLayer& layer : set) {
        const std::string module = module_in_vllm(layer, set);
        const LinearLayer& first = *firsts.emplace(module, &layer).first->second;
        const Encoding* one = view_.encoding_of(first.stored_name);
        const Encoding* other = view_.encoding_of(layer.stored_name);
        const bool alike = one == nullptr || other == nullptr ? one == other : *one == *other;
        if (alike || !mixed.insert(module).second) continue;
        if (is_expert(layer.name)) {
          // vLLM uses the first expert's scheme for all, and may then miss the others' scales.
          add(LoadOutcome::kMisreads, "mixed", module, module,
              "it fuses all the experts, but their schemes differ");
        } else {
          refuse(
              Limit::kFused, layer.name,
              fmt::format("it fuses that layer with {}, which has a different scheme", first.name),
              " Give both the same scheme.");
        }
      }
    }
  }

  [[nodiscard]] std::string module_in_vllm(const LinearLayer& layer,
                                           std::span<const LinearLayer> set) const {
    if (is_expert(layer.name)) return experts_of(layer.name);
    const std::optional<LayerFacts> facts = architecture_.layer(layer.stored_name);
    if (!facts) return set[0].name;
    return facts->vllm_module().empty() ? layer.name : facts->vllm_module();
  }

  bool judge_ranks() {
    const std::string misfit = undivided_size(target_.ranks);
    if (target_.ranks == 1 || (misfit.empty() && !view_.rotates)) return true;
    refuse("ranks", fmt::format("a tensor-parallel size of {}", target_.ranks),
           misfit.empty() ? "online rotations cannot be split across ranks"
                          : "that size does not divide the model's " + misfit,
           other_sizes());
    return false;
  }

  void judge(const std::vector<QuantizedLayer>& set, int64_t ranks) {
    const QuantizedLayer& layer = set[0];
    const VllmChoice choice = choose(set, layer.encoding, ranks);
    if (choice.kernel.empty()) {
      return refuse(choice.topic, layer.module, choice.reason,
                    advice(choice, layer.encoding, ranks), choice.convertible);
    }
    const int64_t size = layer.scheme().group_size;
    if (layer.scheme().has_free_group_size() && std::ranges::count(kUsualGroupSizes, size) == 0) {
      limits_.push_back(
          {LoadOutcome::kLoads, "groups", layer.module,
           fmt::format("vLLM's fast kernels support groups of 32, 64 or 128, not {}.", size)});
    }
    if (!target_.gpu) return;
    kernels_[std::string(choice.kernel)] += std::ssize(set);
    if (!choice.skips_inputs) return;
    const std::string suggestion = advice(choice, layer.encoding, ranks);
    for (const QuantizedLayer& each : set) {
      limits_.push_back(
          {LoadOutcome::kLoads, "inputs", each.module,
           fmt::format("On {}, vLLM runs {} with {}, which does not quantize activations to that "
                       "type, so the gain is mostly in memory.{}",
                       target_.gpu->name, each.module, choice.kernel, suggestion)});
    }
  }

  [[nodiscard]] std::string other_sizes() const {
    const std::vector<int64_t> all = sizes();
    if (all.empty()) return "";
    return fmt::format(" The supported tensor-parallel sizes are {}.", fmt::join(all, ", "));
  }

  // Trying other schemes visits every layer, so the advice is cached.
  const std::string& advice(const VllmChoice& choice, const Encoding& encoding, int64_t ranks) {
    const auto [entry, is_new] = advice_.try_emplace({choice.topic, encoding.description()});
    std::string& text = entry->second;
    if (!is_new) return text;
    if (choice.convertible)
      return text = " `burnish convert --to compressed-tensors` stores it as vLLM expects.";
    if (ranks > 1 && choice.topic == Limit::kShard) text = other_sizes();
    for (const auto& [flags, other] : similar_presets(encoding)) {
      if (runs_every_layer(encoding, other, ranks))
        return text += " The nearest supported scheme is " + flags + ".";
    }
    return text;
  }

  [[nodiscard]] bool runs_every_layer(const Encoding& old, const Encoding& encoding,
                                      int64_t ranks) const {
    return std::ranges::all_of(view_.sets, [&](const auto& set) {
      if (set[0].encoding != old) return true;
      if (!encoding.weights.divides(set[0].columns)) return false;
      const VllmChoice choice = choose(set, encoding, ranks);
      return !choice.kernel.empty() && !choice.skips_inputs;
    });
  }

  // Returns presets of about the same size, the nearest first, with the flags that select them.
  static std::vector<std::pair<std::string, Encoding>> similar_presets(const Encoding& encoding) {
    const Grid& grid = encoding.weights.grid;
    std::vector<std::string> names;
    if (grid.bits == 8 && (encoding.inputs || grid.floating)) names = {"FP8_DYNAMIC", "W8A8"};
    if (grid.bits == 4 && encoding.inputs) names = {"NVFP4"};
    if (grid.bits == 4 && grid.floating) names.emplace_back("NVFP4A16");
    if (grid.bits == 4 && !grid.symmetric) names.emplace_back("W4A16_ASYM");
    names.push_back(fmt::format("W{}A16", std::max(grid.bits, 2)));

    std::vector<std::pair<std::string, Encoding>> result;
    for (const std::string& name : names) {
      Encoding preset = find_preset(name);
      // If the job used per-channel scales, the preset's name alone would look like no change.
      const bool regroups = preset.weights.has_free_group_size() && !encoding.inputs &&
                            encoding.weights.strategy == Strategy::kRow && !grid.floating;
      result.emplace_back(fmt::format("--scheme {}{}", name, regroups ? " --group-size 128" : ""),
                          preset);
      if (!preset.weights.has_free_group_size()) continue;
      for (const int64_t size : {64, 32, -1}) {
        Encoding other = preset;
        other.weights = preset.weights.with_group_size(size, "");
        result.emplace_back(fmt::format("--scheme {} --group-size {}", name, size), other);
      }
    }
    return result;
  }

  const VllmTarget& target_;
  const TensorParallelLayout layout_ = find_splits(view_);
  const int capability_ = target_.gpu ? target_.gpu->capability : kWidestCapability;
  const Json& config_ = view_.source.checkpoint().config();
  const bool bf16_ = !config_["dtype"].or_else(config_["torch_dtype"]).equals("float16");
  std::map<std::string, int64_t> kernels_;
  std::map<std::pair<std::string_view, std::string>, std::string> advice_;
};

}  // namespace

const InferenceRuntime& vllm_runtime() { return vllm(); }

VllmVerdict judge_for_vllm(const RuntimeView& view, const VllmTarget& target) {
  return VllmJudge(view, target).run();
}

std::vector<int64_t> tensor_parallel_sizes(const RuntimeView& view) {
  return VllmJudge(view, {}).sizes();
}

}  // namespace burnish
