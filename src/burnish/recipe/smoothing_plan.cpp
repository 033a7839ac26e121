#include "recipe/smoothing_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

using Names = std::set<std::string>;

Names names_of(const std::vector<LinearSpec>& stage) {
  Names names;
  for (const LinearSpec& linear : stage) names.insert(linear.name);
  return names;
}

std::string listed(const Names& names) {
  return names.empty() ? "none" : list_of({names.begin(), names.end()});
}

// The sources that mappings name. Each must balance just the layers that read it.
Names mapped_sources(const Smoothing& smoothing, const DecoderSpec& spec, Matcher& matcher) {
  Names chosen;
  for (const auto& [source, readers] : smoothing.mappings) {
    Names sources;
    Names balanced;
    for (const auto& hit : matcher.require(source, Matcher::Reach::kModules)) {
      sources.insert(hit.module->name);
    }
    for (const Target& reader : readers) {
      for (const auto& hit : matcher.require(reader, Matcher::Reach::kLayers)) {
        balanced.insert(hit.module->name);
      }
    }
    for (const BlockSpec& block : spec.blocks) {
      Names own;
      for (const LinearSpec& linear : block.linears()) {
        if (balanced.contains(linear.name)) own.insert(linear.name);
      }
      for (const Fold& fold : block.folds()) {
        if (sources.erase(fold.source) == 0) continue;
        if (const Names stage = names_of(block.stages()[fold.stage]); stage != own) {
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
        "{}, or "
        "leave `mappings` out.",
        source.place, *sources.begin(), spec.blocks[0].folds()[0].source);
  }
  return chosen;
}

// A factor does not pass through a rotation.
bool is_turned(const Plan& plan, const Fold& fold, const Names& readers) {
  return !plan.turns_at(fold.source, Location::kOutput).empty() ||
         std::any_of(readers.begin(), readers.end(), [&](const std::string& name) {
           return !plan.turns_at(name, Location::kInput).empty();
         });
}

Names quantized_layers(const Smoothing& smoothing, const Plan& plan) {
  Names names;
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) names.insert(layer.name);
    if (smoothing.smoother->looks_ahead && smoothing.options.duo != SmoothingOptions::Duo::kNever &&
        set.encoding().weights.strategy == Strategy::kTensor &&
        !set.layers[0].target.is_embedding()) {
      throw InputError("{}: {} has one scale for the whole layer. Set `duo_scaling: false`.",
                       smoothing.place, set.layers[0].name);
    }
  }
  return names;
}

}  // namespace

Plan::Smooth plan_smoothing(const Smoothing& smoothing, const Plan& plan, const DecoderSpec& spec,
                            Matcher& matcher, Log& log) {
  const bool looks_ahead = smoothing.smoother->looks_ahead;
  const Names quantized = quantized_layers(smoothing, plan);
  if (looks_ahead && quantized.empty()) {
    throw InputError("{} only prepares for quantization. Add a `QuantizationModifier` after it.",
                     smoothing.place);
  }
  const Names mapped = mapped_sources(smoothing, spec, matcher);
  const auto ignored = matcher.ignored(smoothing.ignore);
  const auto is_wanted = [&](const Fold& fold, const Names& readers) {
    const auto count_in = [&](const auto& names) {
      return std::count_if(readers.begin(), readers.end(),
                           [&](const std::string& name) { return names.contains(name); });
    };
    if (ignored.contains(fold.source) && count_in(ignored) == std::ssize(readers)) return false;
    if (looks_ahead && count_in(quantized) == 0) return false;
    if (!smoothing.mappings.empty()) return mapped.contains(fold.source);
    // One factor for all the heads that share a value was measured to do harm.
    return !fold.linear || (looks_ahead && fold.rows.empty());
  };

  Plan::Smooth result{smoothing.place, smoothing.smoother, smoothing.options};
  std::vector<std::string> turned;
  bool any = false;
  for (const BlockSpec& block : spec.blocks) {
    std::vector<Fold>& folds = result.folds.emplace_back();
    for (const Fold& fold : block.folds()) {
      const Names readers = names_of(block.stages()[fold.stage]);
      if (!is_wanted(fold, readers)) continue;
      if (is_turned(plan, fold, readers)) {
        turned.push_back(fold.source);
      } else {
        folds.push_back(fold);
        any = true;
      }
    }
  }
  if (!turned.empty()) {
    log.warn("{} skips {}, whose output is rotated at run time. Put it before the rotation.",
             smoothing.place, list_of(turned, 2));
  }
  if (any) return result;
  throw InputError(
      "{} would change nothing: it leaves no layer to smooth. Check what it ignores, "
      "maps and quantizes.",
      smoothing.place);
}

}  // namespace burnish
