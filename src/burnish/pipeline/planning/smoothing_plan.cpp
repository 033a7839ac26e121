#include "pipeline/planning/smoothing_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "model/sublayers/experts.h"

namespace burnish {
namespace {

using Names = std::set<std::string>;

Names readers_of(const Fold& fold, const std::vector<StageSpec>& stages) {
  Names names;
  for (const size_t stage : fold.stages) {
    for (const LinearSpec& linear : stages[stage].linears) names.insert(linear.name);
  }
  return names;
}

std::string listed(const Names& names) {
  return names.empty() ? "none" : list_of({names.begin(), names.end()});
}

// The smooth layers that the mappings name. Each mapping must balance exactly the layers that read
// its smooth layer. Among experts a subset is accepted, since one pattern matches the layers of all
// experts, and mappings rarely list the router.
Names mapped_sources(const Smoothing& smoothing, const DecoderSpec& spec, Matcher& matcher) {
  const auto names_matching = [&](const std::vector<Target>& targets, Matcher::Reach reach) {
    Names names;
    for (const Target& target : targets) {
      for (const auto& hit : matcher.require(target, reach)) names.insert(hit.module->name);
    }
    return names;
  };
  Names chosen;
  for (const auto& [source, readers] : smoothing.mappings) {
    Names sources = names_matching({source}, Matcher::Reach::kModules);
    const Names balanced = names_matching(readers, Matcher::Reach::kLayers);
    for (int64_t i = 0; i < spec.all_block_count(); ++i) {
      const BlockSpec& block = spec.block(i);
      const std::vector<StageSpec> stages = block.stages();
      Names own;
      for (const LinearSpec& linear : block.linears()) {
        if (balanced.contains(linear.name)) own.insert(linear.name);
      }
      for (const Fold& fold : block.folds()) {
        if (sources.erase(fold.source) == 0) continue;
        const Names stage = readers_of(fold, stages);
        const bool allows_subset =
            block.find<ExpertsSpec>() || block.needs_images() || fold.stages.size() > 1;
        const bool balances_none = std::ranges::none_of(
            stage, [&](const std::string& name) { return own.contains(name); });
        // A pattern that was meant for the language model may take a tower's norm too.
        if (spec.in_tower(i) && balances_none) continue;
        if (!spec.in_tower(i) && (allows_subset ? balances_none : stage != own)) {
          throw InputError(
              "{}: {} feeds {}, but the mapping balances {}. That would change the model's output. "
              "List just those layers, or leave `mappings` out.",
              source.place, fold.source, listed(stage), listed(own));
        }
        chosen.insert(fold.source);
      }
    }
    if (sources.empty()) continue;
    throw InputError(
        "{}: a factor in {} would not reach a block's linear layers unchanged. Smooth one such as "
        "{}, or leave `mappings` out.",
        source.place, *sources.begin(), spec.blocks[0].folds()[0].source);
  }
  return chosen;
}

// A smoothing factor cannot be folded through an online rotation.
bool is_transformed(const QuantizationPlan& plan, const Fold& fold, const Names& readers) {
  return !plan.transforms_at(fold.source, Location::kOutput).empty() ||
         std::ranges::any_of(readers, [&](const std::string& name) {
           return !plan.transforms_at(name, Location::kInput).empty();
         });
}

using SetsByLayer = std::map<std::string, const Plan::Set*>;

SetsByLayer quantized_layers(const QuantizationPlan& plan) {
  SetsByLayer sets;
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) sets[layer.name] = &set;
  }
  return sets;
}

// Fills `edit.folds` with the folds for which `accepts(block, fold, readers)` is true. Returns
// whether there are any.
bool choose_folds(const DecoderSpec& spec, SmoothingEdit& edit,
                  const std::function<bool(int64_t, const Fold&, const Names&)>& accepts) {
  for (int64_t i = 0; i < spec.all_block_count(); ++i) {
    const std::vector<StageSpec> stages = spec.block(i).stages();
    std::vector<Fold>& folds = edit.folds.emplace_back();
    for (const Fold& fold : spec.block(i).folds()) {
      if (accepts(i, fold, readers_of(fold, stages))) folds.push_back(fold);
    }
  }
  return !std::ranges::all_of(edit.folds, std::ranges::empty);
}

void check_duo_scaling(const Smoothing& smoothing, const Names& readers,
                       const SetsByLayer& quantized) {
  if (!smoothing.smoother->simulates_quantization ||
      smoothing.options.duo == SmoothingOptions::Duo::kNever)
    return;
  for (const std::string& name : readers) {
    if (!quantized.contains(name) ||
        quantized.at(name)->encoding().weights.strategy != Strategy::kTensor)
      continue;
    throw InputError("{}: {} has one scale for the whole layer. Set `duo_scaling: false`.",
                     smoothing.place, name);
  }
}

// Beyond 6 bits, rounding the rescaled tensors to the model's type costs more than equalizing
// gains. That cost is negligible if enough other layers have fewer bits. Each bit divides the
// squared error by four.
bool is_coarse(const QuantizationPlan& plan) {
  double errors = 0;
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) {
      errors += std::ldexp(layer.target.rows * layer.target.columns,
                           2 * (7 - set.encoding().weights.grid.bits));
    }
  }
  return errors > 2 * static_cast<double>(plan.quantized_weights());
}

bool gains_from_factors(const Plan::Set& set, bool coarse_plan) {
  const auto& [weights, inputs] = std::tie(set.encoding().weights, set.encoding().inputs);
  const bool coarse_inputs = inputs && (!inputs->grid.floating || inputs->grid.bits < 8);
  return set.method->algorithm->uses_reference &&
         (weights.grid.bits <= 6 || coarse_plan || coarse_inputs);
}

}  // namespace

std::optional<SmoothingEdit> plan_equalizing(const QuantizationPlan& plan,
                                             const DecoderSpec& spec) {
  const SetsByLayer sets = quantized_layers(plan);
  const auto gains = [&, coarse = is_coarse(plan)](const std::string& name) {
    return sets.contains(name) && gains_from_factors(*sets.at(name), coarse);
  };
  const auto accepts = [&](int64_t /*block*/, const Fold& fold, const Names& readers) {
    // Output channels that share a scale must keep their relative sizes.
    const bool shared = sets.contains(fold.source) &&
                        sets.at(fold.source)->encoding().weights.group_shape().rows > 1;
    return !shared && std::ranges::any_of(readers, gains) && !is_transformed(plan, fold, readers);
  };
  SmoothingEdit result{"Equalizing", &kEqualizer};
  return choose_folds(spec, result, accepts) ? std::optional(result) : std::nullopt;
}

SmoothingEdit plan_smoothing(const Smoothing& smoothing, const QuantizationPlan& plan,
                             const DecoderSpec& spec, Matcher& matcher, Log& log) {
  const bool simulates_quantization = smoothing.smoother->simulates_quantization;
  const SetsByLayer quantized = quantized_layers(plan);
  if (simulates_quantization && quantized.empty()) {
    throw InputError("{} only prepares for quantization. Add a `QuantizationModifier` after it.",
                     smoothing.place);
  }
  const Names mapped = mapped_sources(smoothing, spec, matcher);
  const auto ignored = matcher.ignored(smoothing.ignore);
  std::vector<std::string> declined;
  std::vector<std::string> transformed;
  const auto accepts = [&](int64_t block, const Fold& fold, const Names& readers) {
    if (spec.in_tower(block) && !quantized.contains(*readers.begin())) return false;
    const auto count_in = [&](const auto& names) {
      return std::ranges::count_if(readers,
                                   [&](const std::string& name) { return names.contains(name); });
    };
    if (ignored.contains(fold.source) && count_in(ignored) == std::ssize(readers)) return false;
    const bool asked = mapped.contains(fold.source);
    if (!asked && (!smoothing.mappings.empty() || (fold.outputs && !simulates_quantization)))
      return false;
    // llm-compressor saves the mapping from v to o in every recipe, and skips it under
    // grouped-query attention. One factor for all the heads of a group does harm.
    if (simulates_quantization && (count_in(quantized) == 0 || fold.sharing != 1)) {
      if (asked) declined.push_back(fold.source);
      return false;
    }
    if (is_transformed(plan, fold, readers)) {
      transformed.push_back(fold.source);
      return false;
    }
    check_duo_scaling(smoothing, readers, quantized);
    return true;
  };

  SmoothingEdit result{smoothing.place, smoothing.smoother, smoothing.options};
  const bool any = choose_folds(spec, result, accepts);
  if (!transformed.empty()) {
    const bool is_rotation_first = plan.rotations()[0]->fuses_norms;
    log.warn("{} skips {}, whose output is rotated at run time.{}", smoothing.place,
             list_of(transformed, 2), is_rotation_first ? "" : " Put it before the rotation.");
  }
  if (!declined.empty()) {
    log.note("{} skips {}: heads share its output, or nothing quantized reads it.", smoothing.place,
             list_of(declined, 2));
  }
  if (any) return result;
  throw InputError(
      "{} would change nothing: it leaves no layer to smooth. Check what it ignores, "
      "maps and quantizes.",
      smoothing.place);
}

}  // namespace burnish
