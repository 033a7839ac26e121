#include "recipe/assignment.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "runtimes/runtime_view.h"
#include "runtimes/vllm_kernels.h"

namespace burnish {
namespace {

using Group = Quantization::Group;
using Layers = std::vector<const LinearLayer*>;
using Reach = Matcher::Reach;

void fit_group_size(Group& group, const Recipe& recipe, const Layers& layers, Log& log) {
  Scheme& scheme = group.settings->encoding.weights;
  const auto first_misfit = [&](int64_t size) {
    const auto misfits = [&](const auto* layer) { return layer->weight.columns() % size != 0; };
    return std::ranges::find_if(layers, misfits);
  };
  if (scheme.strategy != Strategy::kGroup) return;
  const auto misfit = first_misfit(scheme.group_size);
  if (misfit == layers.end()) return;

  const bool flags = recipe.from_flags;
  const std::string problem = fmt::format("{}{}: {} input columns do not split into groups of {}",
                                          flags ? "" : group.place + ": ", (*misfit)->name,
                                          (*misfit)->weight.columns(), scheme.group_size);
  const char* escape = flags ? "or --ignore such layers" : "or add such layers to `ignore`";
  if (!scheme.has_free_group_size()) {
    throw InputError("{}, and the format has no other size. Choose another scheme, {}.", problem,
                     escape);
  }
  const auto* fit = std::ranges::find_if(
      kUsualGroupSizes, [&](int64_t size) { return first_misfit(size) == layers.end(); });
  const char* setting = flags ? "Pass --group-size" : "Write a config group with group_size";
  if (fit == kUsualGroupSizes.end()) {
    throw InputError(
        "{}. {} -1 for one scale per output channel, or a size that divides every width, {}.",
        problem, setting, escape);
  }
  if (!recipe.fits_group_size) {
    throw InputError("{}. {} {}, which divides every width, {}.", problem, setting, *fit, escape);
  }
  log.note("{}, so the group size is {}.", problem, *fit);
  scheme.group_size = *fit;
}

// Block quantization allows a partial last block. A block that is one row high is searched like a
// group, though, and must be whole.
void require_searchable(const Group& group, const Layers& layers) {
  const auto& [encoding, method] = *group.settings;
  const Scheme& scheme = encoding.weights;
  if (!method.algorithm->searches_scales) return;
  if (scheme.strategy != Strategy::kBlock || scheme.block_rows != 1) return;
  for (const LinearLayer* layer : layers) {
    if (layer->weight.columns() % scheme.group_size == 0) continue;
    throw InputError(
        "{}: {}: {} input columns do not split into {}, which `{}` needs of blocks of one row. "
        "Choose a width that divides them, or add such layers to `ignore`.",
        group.place, layer->name, layer->weight.columns(), scheme.granularity(),
        method.algorithm->name);
  }
}

// An embedding has no activations to observe or quantize.
LayerQuantization for_embedding(const LayerQuantization& asked, const std::string& name, Log& log) {
  LayerQuantization result{{asked.encoding.weights}, {.weights = {asked.method.weights.search}}};
  result.method.algorithm = &asked.method.algorithm->without_data();
  result.encoding.format =
      asked.encoding.inputs ? default_format(asked.encoding.weights, false) : asked.encoding.format;
  if (asked.encoding != result.encoding || asked.needs_data()) {
    log.warn("{} is an embedding, so only its weights are quantized, and without data.", name);
  }
  return result;
}

class Assignment {
 public:
  Assignment(Recipe& recipe, Matcher& matcher, Log& log)
      : recipe_(recipe), matcher_(matcher), log_(log) {
    for (Quantization& quantization : recipe.quantizations) {
      const auto ignored = matcher.ignored(quantization.ignore);
      take_groups(quantization, ignored);
      if (quantization.sweep) take_sweep(quantization, ignored);
    }
  }

  void settle_groups(const LayerIndex& layer_index) {
    std::map<const Group*, Layers> members;
    for (const LinearLayer* layer : layer_index.layers())
      members[choices_[layer].group].push_back(layer);
    const bool any = members.size() > members.count(nullptr);
    for (Quantization& quantization : recipe_.quantizations) {
      for (Group& group : quantization.groups) {
        const Layers& layers = members[&group];
        if (layers.empty() && any) {
          log_.warn("{} has no effect: each of its layers is ignored, or given another scheme.",
                    group.place);
        }
        if (!group.settings) continue;
        fit_group_size(group, recipe_, layers, log_);
        require_searchable(group, layers);
      }
    }
  }

  std::vector<Assigned> sets(const LayerIndex& layer_index) {
    std::vector<Assigned> result;
    std::map<Role, std::vector<std::string>> reached;
    const bool fuses =
        std::ranges::any_of(recipe_.runtime.candidates(), &InferenceRuntime::fuses_layers);
    const auto add = [&](std::span<const LinearLayer> set) {
      Assigned assigned = fuse(set);
      if (assigned.layers.empty()) return;
      const LinearLayer& first = *assigned.layers[0];
      reached[first.role].push_back(first.name);
      if (first.role == Role::kEmbedding) {
        assigned.settings = for_embedding(assigned.settings, first.name, log_);
      } else if (first.role != Role::kLinear && assigned.settings.method.auto_round) {
        log_.warn("AutoRound tunes only blocks, so {} is rounded to nearest.", first.name);
        assigned.settings.method.auto_round.reset();
      } else if (!first.is_observed() && assigned.settings.needs_data()) {
        throw InputError(
            "Calibration does not reach {}. Add {} to `ignore`, or give them a scheme that needs "
            "no data{}.",
            first.name, layer_index.unobserved_parts(),
            first.role == Role::kMtp ? ", or pass --mtp" : "");
      }
      result.push_back(std::move(assigned));
    };
    for (const std::span<const LinearLayer> set : all_sets(layer_index)) {
      const auto differs = [&](const LinearLayer& layer) {
        return settings_of(layer) != settings_of(set[0]);
      };
      // A family's layers that share an input are solved together, so they need one scheme too.
      const bool together = fuses || set[0].in_block || std::ranges::none_of(set, differs);
      const size_t size = together ? set.size() : 1;
      for (size_t i = 0; i < set.size(); i += size) add(set.subspan(i, size));
    }
    for (const auto& [role, noun] :
         {std::pair{Role::kRouter, "routers"}, {Role::kTower, "towers and auxiliary layers"}}) {
      if (!reached.contains(role)) continue;
      log_.warn(
          "The recipe quantizes {}. Consider adding {} to `ignore`, since quantizing them costs "
          "much accuracy.",
          list_of(reached[role], 2), noun);
    }
    return result;
  }

 private:
  using Ignored = std::map<std::string, const Target*>;

  struct Choice {
    const Group* group = nullptr;
    const Quantization::Sweep* sweep = nullptr;
    const Target* ignorer = nullptr;  // The `ignore` entry that excluded the layer.
  };

  // Within a modifier, a name beats a pattern and a pattern beats a class, as in
  // compressed-tensors.
  void take_groups(const Quantization& quantization, const Ignored& ignored) {
    std::map<const LinearLayer*, std::pair<Selector::Match, std::string_view>> ranks;
    const Reach reach = recipe_.from_flags ? Reach::kDefaultLayers : Reach::kLayers;
    for (const Group& group : quantization.groups) {
      for (const Target& target : group.targets) {
        for (const auto& [module, kind] : matcher_.require(target, reach)) {
          Choice& choice = choices_[module->layer];
          if (const auto entry = ignored.find(module->name); entry != ignored.end()) {
            choice.ignorer = entry->second;
            continue;
          }
          const std::pair<Selector::Match, std::string_view> rank = {kind, target.selector.text()};
          auto& best = ranks.try_emplace(module->layer, rank).first->second;
          if (rank > best) continue;
          best = rank;
          choice = {&group};
        }
      }
    }
  }

  void take_sweep(const Quantization& quantization, const Ignored& ignored) {
    bool any = false;
    for (const Target& target : quantization.sweep->targets) {
      for (const auto& [module, kind] : matcher_.require(target, Reach::kBlocks)) {
        Choice& choice = choices_[module->layer];
        if (choice.group == nullptr || ignored.contains(module->name)) continue;
        choice.sweep = &*quantization.sweep;
        any = true;
      }
    }
    if (any) return;
    throw InputError(
        "{} has no scheme, and no modifier before it gives its layers one. Give it a `scheme`, "
        "such as W4A16.",
        quantization.place);
  }

  std::optional<LayerQuantization> settings_of(const LinearLayer& layer) {
    const auto [group, sweep, ignorer] = choices_[&layer];
    std::optional<LayerQuantization> settings = group != nullptr ? group->settings : std::nullopt;
    if (settings && sweep != nullptr) {
      Method& method = settings->method;
      method.algorithm = &kGptqAlgorithm;
      method.auto_round.reset();
      method.sweep = {sweep->damping, sweep->active_first.value_or(method.sweep.active_first)};
    }
    return settings;
  }

  // Returns the quantized layers of a set. Throws InputError if their settings differ.
  Assigned fuse(std::span<const LinearLayer> set) {
    Assigned assigned;
    for (const LinearLayer& layer : set) {
      const std::optional<LayerQuantization> settings = settings_of(layer);
      if (!settings) continue;
      if (assigned.layers.empty()) assigned.settings = *settings;
      assigned.layers.push_back(&layer);
    }
    if (assigned.layers.empty()) return assigned;
    const LinearLayer& first = *assigned.layers[0];
    for (const LinearLayer& layer : set) {
      const auto [group, sweep, ignorer] = choices_[&layer];
      if (settings_of(layer) == assigned.settings || (group == nullptr && ignorer == nullptr)) {
        continue;
      }
      const Group& own = *choices_[&first].group;
      if (group == &own) {
        throw InputError(
            "GPTQ targets only one of {} and {}, which are solved together. Give it both, or "
            "neither.",
            first.name, layer.name);
      }
      const InferenceRuntimes all = all_runtimes();
      const auto* fusing = *std::ranges::find_if(all, &InferenceRuntime::fuses_layers);
      const auto* other = *std::ranges::find_if_not(all, &InferenceRuntime::fuses_layers);
      throw InputError(
          "{} gives {} {}, but {} {} {}. {} fuses them and refuses a mix: treat all the layers "
          "that share that input alike{}.",
          own.place, first.name, assigned.settings.encoding.weights.description(),
          group != nullptr ? group->place : ignorer->place,
          settings_of(layer) ? "has another scheme or method for" : "leaves out", layer.name,
          fusing->name, first.in_block ? "" : ", or pass --runtime " + other->key);
    }
    return assigned;
  }

  Recipe& recipe_;
  Matcher& matcher_;
  Log& log_;
  std::map<const LinearLayer*, Choice> choices_;
};

}  // namespace

std::vector<Assigned> assign_layers(Recipe& recipe, const LayerIndex& layer_index, Matcher& matcher,
                                    Log& log) {
  Assignment assignment(recipe, matcher, log);
  assignment.settle_groups(layer_index);
  return assignment.sets(layer_index);
}

}  // namespace burnish
