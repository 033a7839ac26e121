#include "pipeline/planning/pruning_plan.h"

#include "base/error.h"
#include "base/text.h"
#include "recipe/matcher.h"
#include "recipe/recipe_text.h"

namespace burnish {
namespace {

using Reach = Matcher::Reach;

// The layers that the targets match, each with the index of the first target that matches it.
std::map<const LinearLayer*, size_t> layers_of(const std::vector<Target>& targets,
                                               const std::vector<Target>& ignore, Reach reach,
                                               Matcher& matcher) {
  const auto ignored = matcher.ignored(ignore);
  std::map<const LinearLayer*, size_t> layers;
  for (size_t i = 0; i < targets.size(); ++i) {
    for (const auto& [module, kind] : matcher.require(targets[i], reach)) {
      if (!ignored.contains(module->name)) layers.emplace(module->layer, i);
    }
  }
  return layers;
}

void check_structure(const std::string& place, const LinearLayer& layer, Structure structure) {
  if (structure.group == 0 || layer.weight.columns() % structure.group == 0) return;
  throw InputError(
      "{}: the {} inputs of {} do not split into groups of {}. Ignore that layer, or choose "
      "another pattern.",
      place, layer.weight.columns(), layer.name, structure.group);
}

void check_prunable(const Pruning& pruning, const LayerIndex& layer_index,
                    const LinearLayer& layer) {
  check_structure(pruning.place, layer, pruning.structure);
  if (layer.role == Role::kEmbedding)
    throw InputError("{}: {} is an embedding, which this version cannot prune. Ignore it.",
                     pruning.place, layer.name);
  if (pruning.pruner->needs_data() && !layer.is_observed())
    throw InputError(
        "{}: calibration does not reach {}. Add {} to `ignore`, or prune by magnitude.",
        pruning.place, layer.name, layer_index.unobserved_parts());
}

// A layer's name up to the end of its first number.
std::string block_of(const std::string& name) {
  return name.substr(0, name.find('.', name.find_first_of("0123456789")));
}

// A list has an entry for each target, for each layer or for each block, in that order of
// preference.
std::vector<double> listed_shares(const Pruning& pruning,
                                  const std::vector<const LinearLayer*>& layers,
                                  const std::map<const LinearLayer*, size_t>& targets) {
  const std::vector<Json> items = pruning.shares.items();
  std::map<std::string, size_t> blocks;
  for (const LinearLayer* layer : layers) blocks.emplace(block_of(layer->name), blocks.size());
  if (items.size() != layers.size() && items.size() != blocks.size() &&
      items.size() != pruning.targets.size()) {
    pruning.shares.reject(
        fmt::format("one number for each of the {}, the {} or the {}, not {}",
                    count_of(std::ssize(layers), "layer"), count_of(std::ssize(blocks), "block"),
                    count_of(std::ssize(pruning.targets), "target"), items.size()));
  }
  std::vector<double> shares;
  for (const LinearLayer* layer : layers) {
    size_t index = items.size() == layers.size() ? shares.size() : blocks.at(block_of(layer->name));
    if (items.size() == pruning.targets.size()) index = targets.at(layer);
    shares.push_back(items[index].number());
  }
  return shares;
}

std::vector<double> mapped_shares(const Pruning& pruning,
                                  const std::vector<const LinearLayer*>& layers, Matcher& matcher) {
  std::map<const LinearLayer*, double> found;
  for (const auto& [selector, share] : pruning.shares.members()) {
    for (const auto& hit :
         matcher.require(read_targets(share.holding(selector))[0], Reach::kBlocks))
      found.emplace(hit.module->layer, share.number());
  }
  std::vector<double> shares;
  for (const LinearLayer* layer : layers) {
    if (!found.contains(layer))
      throw InputError("{} has no entry for {}. Add one, or ignore the layer.",
                       pruning.shares.place(), layer->name);
    shares.push_back(found.at(layer));
  }
  return shares;
}

// Turns the loss weight for all targets together into a weight for each block, and for the head.
void resolve_distillation(const Training& training, const DecoderSpec& spec, Matcher& matcher,
                          Objective& objective) {
  const auto layers = layers_of(training.distilled, {}, Reach::kBlocks, matcher);
  std::set<std::string> left;
  for (const auto& entry : layers) left.insert(entry.first->name);
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    const std::vector<LinearSpec> linears = spec.blocks[i].linears();
    const auto is_left = [&](const LinearSpec& linear) { return left.contains(linear.name); };
    if (!std::ranges::all_of(linears, is_left)) continue;
    for (const LinearSpec& linear : linears) left.erase(linear.name);
    objective.blocks.insert(i);
  }
  const bool head = objective.comparison == Objective::kKl && left.erase(spec.head.name) > 0;
  if (!left.empty()) {
    throw InputError(
        "{}: the output of {} cannot be distilled. Name whole blocks, as in \"re:{}\\d+$\", or {} "
        "with kl_divergence.",
        training.distilled[0].place, *left.begin(), spec.block_prefix, spec.head.name);
  }
  objective.block_weight /= static_cast<double>(objective.blocks.size() + (head ? 1 : 0));
  objective.teacher_weight = head ? objective.block_weight : 0;
}

}  // namespace

PruningPlan plan_pruning(const Pruning& pruning, const Source& source, Log& log) {
  check_source(source, log);
  const LayerIndex layer_index = index_layers(source, log);
  Matcher matcher(source, layer_index, log);
  const auto targets =
      layers_of(pruning.targets, pruning.ignore,
                pruning.from_flags ? Reach::kDefaultLayers : Reach::kBlocks, matcher);
  std::vector<const LinearLayer*> layers;
  for (const LinearLayer* layer : layer_index.layers()) {
    if (targets.contains(layer)) layers.push_back(layer);
  }
  if (layers.empty())
    throw InputError("{} leaves nothing to prune: every layer is ignored.", pruning.place);
  const std::vector<double> shares =
      pruning.shares.is_array()    ? listed_shares(pruning, layers, targets)
      : pruning.shares.is_object() ? mapped_shares(pruning, layers, matcher)
                                   : std::vector(layers.size(), pruning.shares.number());

  PruningPlan plan;
  ComputedTensors computed;
  std::vector<std::string> sensitive;
  for (size_t i = 0; i < layers.size(); ++i) {
    const LinearLayer& layer = *layers[i];
    if (shares[i] == 0) continue;
    check_prunable(pruning, layer_index, layer);
    plan.calibrates_tower =
        plan.calibrates_tower || (layer.in_vision_tower() && pruning.pruner->needs_data());
    const Slice& weight = layer.weight;
    const TensorInfo tensor{layer.stored_name + ".weight", weight.weight().dtype,
                            layer.conv1d ? Shape{weight.columns(), weight.rows()}
                                         : Shape{weight.rows(), weight.columns()}};
    plan.layers.push_back(
        {layer.name, weight, tensor.name, layer.conv1d, {shares[i], pruning.structure}});
    computed.dense.push_back(tensor);
    if (layer.role != Role::kLinear) sensitive.push_back(layer.name);
    plan.untied =
        plan.untied || (layer.role == Role::kHead && source.model && source.model->spec().tied);
  }
  if (computed.dense.empty())
    throw InputError("{} would change nothing: its sparsity is 0.", pruning.place);
  if (!sensitive.empty()) {
    log.warn(
        "{} prunes {}{}. Consider adding that to `ignore`, since pruning it costs much accuracy.",
        pruning.place, list_of(sensitive, 2),
        plan.untied ? ", and so unties it from the embedding" : "");
  }
  plan.selectors = matcher.record();
  if (pruning.from_flags) plan.recipe = to_yaml(pruning, spared_selectors(layer_index, false));
  complete_plan(plan, source, layer_index, nullptr, log, computed);
  return plan;
}

TrainingPlan plan_training(const Training& training, const Source& source,
                           const PrunedStructures& pruned, Log& log) {
  check_source(source, log);
  const LayerIndex layer_index = index_layers(source, log);
  Matcher matcher(source, layer_index, log);
  const DecoderSpec& spec = source.model->spec();
  source.model->require_head("Training");
  require_gradients(spec, "Training");
  TrainingPlan plan;
  plan.stage = {.place = training.place, .distillation = training.distillation};
  std::set<std::string> held;
  for (const auto& entry : pruned) held.insert(entry.first + ".weight");
  if (!held.empty()) plan.stage.maskings.emplace_back(Masking(), held);
  for (const auto& [masking, targets, ignore] : training.maskings) {
    std::set<std::string> names;
    for (const auto& [layer, target] : layers_of(targets, ignore, Reach::kBlocks, matcher)) {
      if ((layer->role == Role::kHead || layer->role == Role::kEmbedding) && spec.tied) {
        if (masking.ramp)
          log.note("{} is not pruned in training, since the head and the embedding are tied.",
                   layer->name);
        continue;
      }
      check_structure(targets[target].place, *layer, masking.structure);
      names.insert(layer->name + ".weight");
    }
    plan.stage.maskings.emplace_back(masking, names);
  }
  if (training.distillation)
    resolve_distillation(training, spec, matcher, plan.stage.distillation->objective);
  ComputedTensors computed;
  for (const HeldTensor& tensor : source.model->parameters().list(spec))
    computed.dense.push_back(tensor.stored);
  plan.selectors = matcher.record();
  complete_plan(plan, source, layer_index, nullptr, log, computed);
  return plan;
}

}  // namespace burnish
