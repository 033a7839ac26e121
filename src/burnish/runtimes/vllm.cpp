#include "runtimes/vllm.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "quant/weights/expert_stacks.h"
#include "runtimes/architecture_limits.h"
#include "runtimes/vllm_division.h"

namespace burnish {
namespace {

constexpr int64_t kMostRanks = 16;
// Any scheme that runs on some GPU runs on this compute capability.
constexpr int kWidestCapability = 90;

class VllmJudge {
 public:
  VllmJudge(const RuntimeView& view, const VllmTarget& target)
      : view_(view),
        target_(target),
        division_(view),
        capability_(target.gpu ? target.gpu->capability : kWidestCapability) {
    const Json& config = view.source.checkpoint().config();
    bf16_ = !config["dtype"].or_else(config["torch_dtype"]).equals("float16");
  }

  VllmVerdict run() {
    verdict_.limits = architecture_limits(view_, kVllm);
    judge_config();
    judge_fused_layers();
    const bool divides = judge_ranks();
    for (const std::vector<QuantizedLayer>& set : view_.sets)
      judge(set, divides ? target_.ranks : 1);
    return std::move(verdict_);
  }

  [[nodiscard]] std::vector<int64_t> sizes() const {
    std::vector<int64_t> sizes;
    for (int64_t ranks = 1; division_.is_known() && ranks <= kMostRanks; ++ranks) {
      const auto misfits = [&](const std::vector<QuantizedLayer>& set) {
        return choose(set, set[0].encoding, ranks).topic == Limit::kShare;
      };
      if (ranks == 1 || (!view_.rotates && division_.misfit(ranks).empty() &&
                         std::none_of(view_.sets.begin(), view_.sets.end(), misfits))) {
        sizes.push_back(ranks);
      }
    }
    return sizes;
  }

 private:
  [[nodiscard]] VllmChoice choose(const std::vector<QuantizedLayer>& set, const Encoding& encoding,
                                  int64_t ranks) const {
    VllmShard product{.layer = set[0], .method = view_.method, .bf16 = bf16_};
    if (encoding != set[0].encoding) {
      product.layer = {set[0].module, encoding, set[0].rows, set[0].columns};
      product.method = compressed_tensors_dialect().method;
    }
    division_.cut(set, ranks, product);
    VllmChoice choice = choose_vllm_kernel(product, capability_);
    if (!choice.convertible || !product.layer.scheme().divides(product.layer.columns))
      return choice;
    // Do not advise converting if vLLM would refuse the converted layer too.
    product.layer = compressed_tensors_dialect().adopt(product.layer);
    product.method = compressed_tensors_dialect().method;
    VllmChoice converted = choose_vllm_kernel(product, capability_);
    return converted.kernel.empty() ? converted : choice;
  }

  void refuse(std::string_view topic, const std::string& subject, const std::string& reason,
              const std::string& advice, bool convertible = false) {
    verdict_.limits.push_back({kVllm, LoadOutcome::kRefuses, topic, subject,
                               fmt::format("vLLM refuses {}: {}.{}", subject, reason, advice),
                               convertible});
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
      } else if (!group["weights"].is_null() && group["format"]
                                                    .or_else(section["format"])
                                                    .or_else("mixed-precision")
                                                    .equals("mixed-precision")) {
        refuse(Limit::kShorthand, "the group " + name, "it needs an explicit `format`", "", true);
      }
    }
    if (view_.attention && view_.attention->grid != Grid{.floating = true}) {
      refuse("cache", "kv_cache_scheme",
             "it supports only FP8, not " + view_.attention->description(), "");
    }
  }

  // vLLM has one scheme for each of its modules, and one module holds all the experts of a block.
  void judge_fused_layers() {
    std::map<std::string, const LinearLayer*> firsts;
    std::set<std::string> mixed;
    for (const auto* sets : {&view_.layer_index.sets, &view_.layer_index.others}) {
      for (const std::vector<LinearLayer>& set : *sets) {
        for (const LinearLayer& layer : set) {
          const std::string module = module_in_vllm(layer, set);
          const LinearLayer& first = *firsts.emplace(module, &layer).first->second;
          const Encoding* one = view_.encoding_of(first.stored_name);
          const Encoding* other = view_.encoding_of(layer.stored_name);
          const bool alike = one == nullptr || other == nullptr ? one == other : *one == *other;
          if (alike || !mixed.insert(module).second) continue;
          if (is_expert(layer.name)) {
            // vLLM uses the first expert's scheme for all experts, and may then miss the others'
            // scales.
            verdict_.limits.push_back(
                {kVllm, LoadOutcome::kMisreads, "mixed", module,
                 fmt::format(
                     "vLLM misreads {}: it fuses all the experts, but their schemes differ.",
                     module)});
          } else {
            refuse(Limit::kFused, layer.name,
                   fmt::format("it fuses that layer with {}, which has a different scheme",
                               first.name),
                   " Give both the same scheme.");
          }
        }
      }
    }
  }

  [[nodiscard]] std::string module_in_vllm(const LinearLayer& layer,
                                           const std::vector<LinearLayer>& set) const {
    if (is_expert(layer.name)) return experts_of(layer.name);
    const std::optional<LayerFacts> facts = view_.source.architecture.layer(layer.stored_name);
    if (!facts) return set[0].name;
    return facts->vllm_module().empty() ? layer.name : facts->vllm_module();
  }

  bool judge_ranks() {
    const std::string misfit = division_.misfit(target_.ranks);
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
    if (layer.scheme().has_free_group_size() &&
        std::count(kUsualGroupSizes.begin(), kUsualGroupSizes.end(), size) == 0) {
      verdict_.limits.push_back(
          {kVllm, LoadOutcome::kLoads, "groups", layer.module,
           fmt::format("vLLM's fast kernels support groups of 32, 64 or 128, not {}.", size)});
    }
    if (!target_.gpu) return;
    verdict_.kernels[std::string(choice.kernel)] += std::ssize(set);
    if (!choice.skips_inputs) return;
    const std::string suggestion = advice(choice, layer.encoding, ranks);
    for (const QuantizedLayer& each : set) {
      verdict_.limits.push_back(
          {kVllm, LoadOutcome::kLoads, "inputs", each.module,
           fmt::format("On {}, vLLM runs {} with {}, which does not quantize activations to that "
                       "type, so the gain is mostly in memory.{}",
                       target_.gpu->name, each.module, choice.kernel, suggestion)});
    }
  }

  [[nodiscard]] std::string other_sizes() const {
    const std::vector<int64_t> all = sizes();
    return all.empty()
               ? ""
               : fmt::format(" The supported tensor-parallel sizes are {}.", fmt::join(all, ", "));
  }

  // Trying other schemes visits every layer, so the advice is cached.
  const std::string& advice(const VllmChoice& choice, const Encoding& encoding, int64_t ranks) {
    const auto [entry, is_new] = advice_.try_emplace({choice.topic, encoding.description()});
    std::string& text = entry->second;
    if (!is_new) return text;
    if (choice.convertible)
      return text = " `burnish convert --to compressed-tensors` stores it as vLLM expects.";
    if (ranks > 1 && choice.topic == Limit::kShare) text = other_sizes();
    for (const auto& [flags, other] : similar_presets(encoding)) {
      if (runs_every_layer(encoding, other, ranks))
        return text += " The nearest supported scheme is " + flags + ".";
    }
    return text;
  }

  [[nodiscard]] bool runs_every_layer(const Encoding& old, const Encoding& encoding,
                                      int64_t ranks) const {
    return std::all_of(view_.sets.begin(), view_.sets.end(), [&](const auto& set) {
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

  const RuntimeView& view_;
  const VllmTarget& target_;
  VllmDivision division_;
  int capability_;
  bool bf16_;
  VllmVerdict verdict_;
  std::map<std::pair<std::string_view, std::string>, std::string> advice_;
};

}  // namespace

VllmVerdict judge_for_vllm(const RuntimeView& view, const VllmTarget& target) {
  return VllmJudge(view, target).run();
}

bool misfits_vllm(const VllmShard& product) {
  return choose_vllm_kernel(product, kWidestCapability).topic == Limit::kShare;
}

std::vector<int64_t> tensor_parallel_sizes(const RuntimeView& view) {
  return VllmJudge(view, {}).sizes();
}

}  // namespace burnish
