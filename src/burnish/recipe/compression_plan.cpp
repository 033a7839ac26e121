#include "recipe/compression_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "recipe/runtime_limits.h"

namespace burnish {
namespace {

using Layers = std::vector<const LinearLayer*>;

// The index of each layer's group in the recipe. Those that stay dense have none.
class Assignment {
 public:
  Assignment(const Recipe& recipe, const Survey& survey, Log& log) : survey_(survey), log_(log) {
    for (const auto& set : survey.sets) {
      for (const LinearLayer& layer : set) groups_[&layer] = 0;
    }
    for (size_t i = 1; i < recipe.groups.size(); ++i) {
      const Recipe::Group& group = recipe.groups[i];
      const Layers layers = select("--layer-scheme", group.targets, false);
      for (const LinearLayer* layer : layers) groups_[layer] = i;
      if (layers.empty()) continue;
      log.note("--layer-scheme \"{}\" gives {} to {}.", group.targets.text(), group.scheme_name,
               count_of(std::ssize(layers), "layer"));
    }
    for (const Selector& selector : recipe.ignore) {
      const Layers layers = select("--ignore", selector, true);
      for (const LinearLayer* layer : layers) groups_.erase(layer);
      if (layers.empty()) continue;
      log.note("--ignore \"{}\" keeps {} dense.", selector.text(),
               count_of(std::ssize(layers), "layer"));
    }
  }

  [[nodiscard]] std::optional<size_t> group_of(const LinearLayer& layer) const {
    const auto found = groups_.find(&layer);
    return found == groups_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  Layers select(const char* flag, const Selector& selector, bool may_be_spared) {
    Layers layers;
    std::vector<std::string> names;
    for (const auto& set : survey_.sets) {
      for (const LinearLayer& layer : set) {
        names.push_back(layer.name);
        if (selector.matches(layer.name, kLinearClass) || selector.matches(layer.stored_name, "") ||
            selector.matches(layer.weight.weight().name, "")) {
          layers.push_back(&layer);
        }
      }
    }
    if (!layers.empty()) return layers;
    const auto spared =
        std::find_if(survey_.spared.begin(), survey_.spared.end(),
                     [&](const std::string& name) { return selector.matches(name, ""); });
    const auto ends_so = [&](const std::string& name) {
      return name.ends_with("." + selector.text());
    };
    if (std::any_of(names.begin(), names.end(), ends_so)) {
      log_.warn(
          "{} \"{}\" matches no layer, since it is not a full name. Did you mean \"re:.*{}$\"?",
          flag, selector.text(), selector.text());
    } else if (spared == survey_.spared.end()) {
      log_.warn("{} \"{}\" matches no linear layer. The nearest is {}.", flag, selector.text(),
                nearest(selector.text(), names));
    } else if (!may_be_spared) {
      log_.warn("{} \"{}\" has no effect: {} always stays dense.", flag, selector.text(), *spared);
    }
    return layers;
  }

  const Survey& survey_;
  Log& log_;
  std::map<const LinearLayer*, size_t> groups_;
};

// The layers of each of the recipe's groups.
std::vector<Layers> sort_into_groups(const Recipe& recipe, const Survey& survey,
                                     const Assignment& assignment) {
  std::vector<Layers> groups(recipe.groups.size());
  for (const std::vector<LinearLayer>& set : survey.sets) {
    const std::optional<size_t> first = assignment.group_of(set[0]);
    for (const LinearLayer& layer : set) {
      const std::optional<size_t> group = assignment.group_of(layer);
      if (group != first) {
        throw InputError(
            "{} takes only one of {} and {}. vLLM fuses them and refuses a mix: take all the "
            "layers "
            "that share that input, or none.",
            group && first ? "--layer-scheme" : "--ignore", set[0].name, layer.name);
      }
      if (group) groups[*group].push_back(&layer);
    }
  }
  return groups;
}

Scheme fit_group_size(Scheme scheme, bool size_is_fixed, const Layers& layers, Log& log) {
  const auto first_misfit = [&](int64_t size) {
    return std::find_if(layers.begin(), layers.end(), [&](const LinearLayer* layer) {
      return layer->weight.columns() % size != 0;
    });
  };
  if (scheme.strategy != Strategy::kGroup) return scheme;
  const auto misfit = first_misfit(scheme.group_size);
  if (misfit == layers.end()) return scheme;

  const std::string problem =
      fmt::format("{}: {} input columns do not split into groups of {}", (*misfit)->name,
                  (*misfit)->weight.columns(), scheme.group_size);
  if (!scheme.has_free_group_size()) {
    throw InputError(
        "{}, and the format has no other size. Choose another scheme, or --ignore such layers.",
        problem);
  }
  const auto* fit = std::find_if(kUsualGroupSizes.begin(), kUsualGroupSizes.end(),
                                 [&](int64_t size) { return first_misfit(size) == layers.end(); });
  if (fit == kUsualGroupSizes.end()) {
    throw InputError(
        "{}. Pass --group-size -1 for one scale a row, or a size that divides every "
        "width, or --ignore such layers.",
        problem);
  }
  if (size_is_fixed) {
    throw InputError(
        "{}. Pass --group-size {}, which divides every width, or --ignore such layers.", problem,
        *fit);
  }
  log.note("{}, so the group size is {}.", problem, *fit);
  scheme.group_size = *fit;
  return scheme;
}

void note_quantized_source(const StoredWeights& weights, Log& log) {
  if (weights.quantized().empty()) return;
  const QuantizedLayer& layer = *weights.quantized()[0]->layer;
  log.note(
      "The source is already quantized ({}), and is decoded as it is read. Errors are measured "
      "from those values.",
      layer.scheme().description());
}

}  // namespace

Plan plan_compression(const Recipe& recipe, const Source& source, Log& log) {
  note_quantized_source(*source.weights, log);
  const Survey survey = survey_layers(source, log);
  if (survey.sets.empty()) {
    throw InputError("{} has no linear layers to quantize.", source.checkpoint().place());
  }
  const Assignment assignment(recipe, survey, log);
  const std::vector<Layers> groups = sort_into_groups(recipe, survey, assignment);
  std::vector<Encoding> encodings;
  for (size_t i = 0; i < groups.size(); ++i) {
    Encoding& encoding = encodings.emplace_back(recipe.groups[i].encoding);
    encoding.weights = fit_group_size(encoding.weights, recipe.group_size_is_fixed, groups[i], log);
  }

  Plan plan{.algorithm = recipe.algorithm, .calibrates = recipe.algorithm->needs_data};
  for (const std::vector<LinearLayer>& set : survey.sets) {
    const std::optional<size_t> group = assignment.group_of(set[0]);
    if (!group) continue;
    plan.calibrates = plan.calibrates || encodings[*group].has_input_scale();
    plan.sets.emplace_back();
    for (const auto& [name, stored_name, weight, bias, conv1d] : set) {
      plan.sets.back().push_back({name,
                                  weight,
                                  {stored_name, encodings[*group], weight.rows(), weight.columns(),
                                   weight.weight().dtype}});
    }
  }
  if (plan.sets.empty())
    throw InputError("--ignore takes every layer, leaving nothing to quantize.");
  complete_plan(plan, source, survey, &compressed_tensors_dialect(), {}, log);
  warn_of_runtime_limits(plan, source, survey, log);
  return plan;
}

}  // namespace burnish
