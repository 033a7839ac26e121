#include "pipeline/planning/quantization_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "model/name_rules.h"
#include "model/sublayers/attention.h"
#include "pipeline/planning/conversion_plan.h"
#include "pipeline/planning/rotation_plan.h"
#include "pipeline/planning/runtime_plan.h"
#include "pipeline/planning/smoothing_plan.h"
#include "recipe/assignment.h"
#include "recipe/recipe_text.h"

namespace burnish {
namespace {

Plan::Set set_of(const Assigned& assigned) {
  Plan::Set set{.method = assigned.settings.method};
  for (const LinearLayer* layer : assigned.layers) {
    const Slice& weight = layer->weight;
    set.layers.push_back({layer->name,
                          weight,
                          {layer->stored_name, assigned.settings.encoding, weight.rows(),
                           weight.columns(), weight.weight().dtype}});
  }
  return set;
}

void warn_of_ignored_attention(const std::vector<Target>& ignore, const DecoderSpec& spec,
                               Log& log) {
  const std::vector<StageSpec> stages = attention_stages(spec);
  for (const auto& [selector, place] : ignore) {
    for (const StageSpec& stage : stages) {
      if (!selector.matches(stage.qkv->module, spec.attention_class)) continue;
      log.warn("{}: {} still gets scales, since a KV cache has one scheme.", place,
               stage.qkv->module);
      break;
    }
  }
}

void plan_attention(const Recipe& recipe, const Source& source, QuantizationPlan& plan, Log& log) {
  const AttentionQuantization* first = nullptr;
  for (const Quantization& quantization : recipe.quantizations) {
    if (!quantization.attention) continue;
    const auto& [scheme, observer, place] = *quantization.attention;
    const std::string& class_name = source.model->spec().attention_class;
    if (scheme.covers(kQueries) && scheme.query_target != class_name) {
      throw InputError("{}: \"{}\" matches no module. The nearest is \"{}\".", place,
                       scheme.query_target, class_name);
    }
    for (const BlockSpec& block : source.model->spec().blocks) {
      for (const AttentionSpec* attention : block.all<AttentionSpec>()) {
        if (!block.needs_images() && !attention->mla && attention->kv_source.empty()) continue;
        throw InputError("{}: this version cannot quantize the cache of {}.", place,
                         block.needs_images() ? "cross-attention"
                                              : (attention->mla ? "MLA" : "layers that share it"));
      }
    }
    if (attention_stages(source.model->spec()).empty())
      throw InputError("{}: this model has no KV cache that this version can quantize.", place);
    warn_of_ignored_attention(quantization.ignore, source.model->spec(), log);
    if (first == nullptr) first = &*quantization.attention;
    if (scheme.grid != first->scheme.grid || scheme.per_head != first->scheme.per_head) {
      throw InputError("{} differs from {}, and attention has one scheme. Remove one.", place,
                       first->place);
    }
    if (!plan.attention || scheme.covers(kQueries)) plan.attention = scheme;
    plan.attention_observer = observer;
  }
}

// If a tied embedding or head changes, the two no longer share a tensor, so both are written.
void plan_embedding_and_head(const Source& source, const LayerIndex& layer_index,
                             QuantizationPlan& plan, Log& log) {
  std::set<std::string> quantized;
  for (const Plan::Set& set : plan.sets) quantized.insert(set.layers[0].name);
  const DecoderSpec& spec = source.model->spec();
  bool changes = false;
  std::vector<Plan::Decoded> dense;
  for (const std::vector<LinearLayer>& set : layer_index.others) {
    const LinearLayer& layer = set[0];
    if (layer.name != spec.embedding && layer.name != spec.head.name) continue;
    changes = changes || quantized.contains(layer.name) || layer.weight.is_edited();
    if (!quantized.contains(layer.name))
      dense.push_back({layer.weight, layer.stored_name + ".weight"});
  }
  if (!changes) return;
  plan.untied = spec.tied;
  if (spec.tied)
    log.note("{} and {} are untied, since they now differ.", spec.embedding, spec.head.name);
  plan.decoded.insert(plan.decoded.end(), dense.begin(), dense.end());
  if (plan.final_gain) plan.decoded.push_back({*plan.final_gain, plan.final_gain->weight().name});
}

// Without a family, a tied head is only a guess, so it cannot be given a tensor.
void check_unknown_head(const Recipe& recipe, const Source& source, const LayerIndex& layer_index,
                        const QuantizationPlan& plan, Log& log) {
  const auto is_head = [](const auto& set) { return set[0].role == Role::kHead; };
  if (recipe.from_flags || std::ranges::any_of(layer_index.others, is_head)) return;
  for (const Plan::Set& set : plan.sets) {
    if (!set.layers[0].target.is_embedding()) continue;
    throw InputError(
        "{} may also be the head, which this version cannot untie in a \"{}\" model. Add it to "
        "`ignore`.",
        set.layers[0].name, source.model_type());
  }
  const auto ignores_head = [](const SelectorMatch& match) {
    return match.ignores && std::ranges::count(match.modules, "lm_head") > 0;
  };
  if (std::ranges::none_of(plan.selectors, ignores_head)) {
    log.note("The head has no tensor of its own, so it stays dense.");
  }
}

// Output channels that share a scale cannot be quantized one after another, so their gradients
// would be of no use.
void fall_back_without_gradients(QuantizationPlan& plan, Log& log) {
  std::map<std::string, std::vector<std::string>> layers;  // By message.
  for (Plan::Set& set : plan.sets) {
    const Algorithm& asked = *set.method->algorithm;
    if (!asked.needs_fisher() || set.encoding().weights.group_shape().rows == 1) continue;
    set.method->algorithm = asked.fallback_without_gradients;
    layers[fmt::format("`{}` stands in for `{}`", asked.fallback_without_gradients->name,
                       asked.name)]
        .push_back(set.layers[0].name);
  }
  for (const auto& [change, names] : layers)
    log.warn("{} in {}, whose output channels share a scale.", change, list_of(names, 2));
}

// Checks that the methods suit the model and each other. `refine` and `distill` add an equalizing
// edit, unless the recipe has its own smoothing or must keep some codes as they are.
void plan_methods(const Recipe& recipe, const Source& source, QuantizationPlan& plan) {
  const bool uses_auto_round =
      plan.any_method([](const Method& method) { return method.auto_round.has_value(); });
  if (uses_auto_round) require_gradients(source.model->spec(), "AutoRound");
  const auto needs_fisher = [](const Plan::Set& set) {
    return set.method->algorithm->needs_fisher();
  };
  if (const auto set = std::ranges::find_if(plan.sets, needs_fisher); set != plan.sets.end()) {
    const std::string method = fmt::format("`{}`", set->method->algorithm->name);
    source.model->require_head(method, "Use `refine` instead.");
    require_gradients(source.model->spec(), method);
  }
  if (!plan.any_algorithm(&Algorithm::uses_reference)) return;
  if (uses_auto_round) {
    throw InputError(
        "AutoRound tunes a whole block at once, and `refine` and `distill` solve its layers in "
        "order. Use only one kind in a recipe.");
  }
  if (plan.last_smoothing() != nullptr || recipe.keeps_quantized) return;
  if (auto edit = plan_equalizing(plan, source.model->spec())) plan.edits.emplace_back(*edit);
}

// Adds a set without a method for each of the source's quantized layers that no set has.
void keep_quantized(const Source& source, const LayerIndex& layer_index, QuantizationPlan& plan,
                    Log& log) {
  if (source.weights->quantized().empty())
    throw InputError("--keep-quantized: {} has no quantized layers.", source.checkpoint().place());
  std::set<const StoredWeight*> requantized;
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) requantized.insert(&layer.source.weight());
  }
  for (const StoredWeight* weight : source.weights->quantized()) {
    try {
      if (!requantized.contains(weight))
        plan.sets.push_back({{adopt_layer(*weight, kCompressedTensorsDialect)}});
    } catch (const InputError& error) {
      throw InputError("--keep-quantized cannot keep {}. Quantize it anew, or leave out the flag.",
                       error.what());
    }
  }
  if (!plan.attention) plan.attention = source.weights->quantization().attention;
  keep_dense_for_runtimes(plan, source, layer_index, kCompressedTensorsDialect, log);
  const auto kept = std::ranges::count_if(plan.sets, [](const auto& set) { return !set.method; });
  log.note("{} will keep the source's codes and scales.", count_of(kept, "layer"));
}

// The hidden states after an MTP layer are not the head's input.
void require_head_without_data(const Source& source, const QuantizationPlan& plan) {
  for (const Plan::Set& set : plan.sets) {
    if (set.needs_data() && set.layers[0].name == source.model->spec().head.name)
      throw InputError("With --mtp, {} cannot be calibrated. Give it a scheme that needs no data.",
                       set.layers[0].name);
  }
}

void note_flags(const QuantizationPlan& plan, Log& log) {
  for (const auto& [place, selector, ignores, modules] : plan.selectors) {
    if (place == "--scheme" || place == "--fit" || modules.empty()) continue;
    log.note("{} \"{}\" takes {}.", place, selector, count_of(std::ssize(modules), "layer"));
  }
}

}  // namespace

std::vector<const RotationEdit*> QuantizationPlan::rotations() const {
  std::vector<const RotationEdit*> result;
  for (const Edit& edit : edits) {
    if (const auto* rotation = std::get_if<RotationEdit>(&edit)) result.push_back(rotation);
  }
  return result;
}

std::vector<Transform> QuantizationPlan::transforms_at(const std::string& module,
                                                       Location location) const {
  std::vector<Transform> result;
  for (const RotationEdit* rotation : rotations()) {
    for (const Transform& transform : rotation->transforms.at(module, location))
      result.push_back(transform);
  }
  return result;
}

const SmoothingEdit* QuantizationPlan::last_smoothing() const {
  const SmoothingEdit* last = nullptr;
  for (const Edit& edit : edits) {
    if (const auto* smoothing = std::get_if<SmoothingEdit>(&edit)) last = smoothing;
  }
  return last;
}

bool QuantizationPlan::any_method(const std::function<bool(const Method&)>& trait) const {
  return std::ranges::any_of(sets,
                             [&](const Set& set) { return set.method && trait(*set.method); });
}

bool QuantizationPlan::any_algorithm(const std::function<bool(const Algorithm&)>& trait) const {
  return any_method([&](const Method& method) { return trait(*method.algorithm); });
}

bool QuantizationPlan::calibrates() const {
  return last_smoothing() != nullptr || attention_observer ||
         std::ranges::any_of(sets, &Set::needs_data);
}

QuantizationPlan plan_quantization(Recipe recipe, const Source& source, Log& log) {
  check_source(source, log);
  LayerIndex layer_index = index_layers(source, log);
  if (layer_index.sets.empty()) {
    throw InputError("{} has no linear layers to quantize.", source.checkpoint().place());
  }
  Matcher matcher(source, layer_index, log);
  QuantizationPlan plan;
  plan.runtime = recipe.runtime;
  std::map<std::string, const LinearLayer*> layers;
  for (const Assigned& assigned : assign_layers(recipe, layer_index, matcher, log)) {
    plan.sets.push_back(set_of(assigned));
    for (const LinearLayer* layer : assigned.layers) layers.emplace(layer->name, layer);
  }
  plan_attention(recipe, source, plan, log);
  keep_dense_for_runtimes(plan, source, layer_index, kCompressedTensorsDialect, log);
  if (plan.sets.empty() && !plan.attention && !recipe.quantizations.empty()) {
    throw InputError("{} leaves nothing to quantize: every layer is ignored or kept dense.",
                     recipe.from_flags ? "--ignore" : recipe.quantizations[0].place);
  }
  for (const Recipe::Edit& edit : recipe.edits) {
    if (const auto* smoothing = std::get_if<Smoothing>(&edit)) {
      plan.edits.emplace_back(plan_smoothing(*smoothing, plan, source.model->spec(), matcher, log));
    } else {
      plan_rotation(std::get<Rotating>(edit), *source.model, matcher, plan);
    }
  }
  plan.selectors = matcher.record();
  fall_back_without_gradients(plan, log);
  plan_methods(recipe, source, plan);
  if (source.model) edit_embedding_and_head(*source.model, layer_index, plan);
  const bool runs_blocks = plan.runs_blocks();
  plan.calibrates_tower = std::ranges::any_of(plan.sets, [&](const Plan::Set& set) {
    return layers.at(set.layers[0].name)->in_vision_tower() &&
           (set.needs_data() || plan.last_smoothing() != nullptr);
  });
  for (Plan::Set& set : plan.sets) {
    const LinearLayer& first = *layers.at(set.layers[0].name);
    set.layers[0].source = first.weight;  // The embedding or head may have been edited.
    const bool loaded = first.in_vision_tower() ? plan.calibrates_tower : runs_blocks;
    set.streamed = first.in_block ? !loaded : !set.needs_data();
  }
  if (source.model) {
    plan_embedding_and_head(source, layer_index, plan, log);
  } else {
    check_unknown_head(recipe, source, layer_index, plan, log);
  }

  if (recipe.quantizes_mtp) require_head_without_data(source, plan);
  if (recipe.keeps_quantized) keep_quantized(source, layer_index, plan, log);
  if (!plan.sets.empty()) warn_of_unknown_weights(source, layer_index, log);
  if (recipe.from_flags) note_flags(plan, log);
  // Only a --layer-scheme could reach an embedding.
  if (recipe.from_flags)
    plan.recipe = to_yaml(recipe, spared_selectors(layer_index, recipe.quantizations.size() > 1));
  const bool dense = plan.sets.empty() && !plan.attention && !has_online_use(plan.transform_config);
  ComputedTensors computed{.attention_scales = plan.attention_observer.has_value()};
  if (!plan.edits.empty()) {
    computed.edited_blocks = plan.calibrates_tower ? source.model->spec().all_block_count()
                                                   : source.model->block_count();
  }
  complete_plan(plan, source, layer_index, dense ? nullptr : &kCompressedTensorsDialect, log,
                computed);
  require_runtime(plan, source, layer_index, log);
  return plan;
}

}  // namespace burnish
