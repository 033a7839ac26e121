#include "pipeline/pipeline.h"

#include "base/error.h"
#include "pipeline/planning/compression_plan.h"
#include "pipeline/planning/expert_plan.h"
#include "pipeline/planning/pruning_plan.h"
#include "pipeline/planning/runtime_plan.h"
#include "recipe/flags.h"
#include "runtimes/runtime_limits.h"

namespace burnish {

Pipeline::Pipeline(const Recipe& recipe, const Source& source, Log& log)
    : recipe_(recipe), log_({.on_log = [this, &log](LogLevel level, std::string_view text) {
        if (said_.emplace(text).second) log.add(level, std::string(text));
      }}) {
  const size_t count =
      recipe.steps.size() + (recipe.edits.empty() && recipe.quantizations.empty() ? 0 : 1);
  const Source* from = &source;
  for (size_t step = 0; step < count; ++step) {
    last_source_ = from;
    const Plan& plan = plans_.emplace_back(plan_work(step, *from));
    if (plan.expert_pruning)
      from = &outlines_.emplace_back(from->checkpoint().narrowed(plan.config, plan.output()));
  }
  check_storages(*from);
}

void Pipeline::check_storages(const Source& source) {
  const std::map<std::string, Structure> pruned = pruned_after(plans_.size());
  const auto is_paired = [](const auto& entry) {
    return entry.second.group > 0 && 4 % entry.second.group == 0 &&
           2 * entry.second.removed >= entry.second.group;
  };
  for (const bool bitmask : {false, true}) {
    std::vector<SparseStorage> alike;
    for (const SparseStorage& storage : recipe_.storage) {
      if ((storage.bitmask != nullptr) != bitmask) continue;
      if (storage.bitmask != &kBitmask && !pruned.empty() &&
          std::none_of(pruned.begin(), pruned.end(), is_paired)) {
        throw InputError(
            "{}: {} holds only 2:4 weights, and this job prunes in another way. Prune to 2:4, or "
            "use {}.",
            storage.place, storage.format(), kBitmask.name);
      }
      for (SelectorMatch& match :
           check_storage(storage, source, plans_.empty() ? nullptr : &plans_.back(), log_))
        storage_selectors_.push_back(std::move(match));
      alike.push_back(storage);
    }
    if (!alike.empty()) storages_.push_back(alike);
  }
}

Plan Pipeline::plan_work(size_t step, const Source& from) {
  const std::map<std::string, Structure> pruned = pruned_before(step);
  if (step == recipe_.steps.size()) {
    Plan plan = plan_compression(recipe_, from, log_);
    for (Plan::Set& set : plan.sets) {
      for (Plan::Layer& layer : set.layers) layer.pruned = pruned.contains(layer.name);
    }
    return plan;
  }
  const Recipe::Step& work = recipe_.steps[step];
  if (const auto* pruning = std::get_if<Pruning>(&work)) return plan_pruning(*pruning, from, log_);
  if (const auto* pruning = std::get_if<ExpertPruning>(&work))
    return plan_expert_pruning(*pruning, from, nullptr, log_);
  if (const auto* training = std::get_if<Training>(&work))
    return plan_training(*training, from, pruned, log_);
  Plan plan = plan_compression({.source = recipe_.source, .edits = std::get<Recipe::Edits>(work)},
                               from, log_);
  if (has_online_use(plan.transform_config)) {
    throw InputError(
        "{} rotates the model as it runs, and this version cannot prune or train such a model.",
        plan.rotations().back()->place);
  }
  return plan;
}

Plan Pipeline::plan(size_t step, const Source& from, const Counter& counter) {
  if (step < plans_.size()) return step == 0 ? plans_[0] : plan_work(step, from);
  const std::vector<SparseStorage>& storages = storages_[step - plans_.size()];
  Plan plan = plan_storage(storages, from, counter, log_);
  if (plan.sparse_modules.empty()) {
    const std::string fault = fmt::format("{}: no layer is sparse in the way that {} needs.",
                                          storages[0].place, storages[0].format());
    // Hours of work are not thrown away for that.
    if (size() == 1) throw InputError("{} Storage never prunes: add --sparsity.", fault);
    log_.warn("{}", fault);
  } else {
    log_.warn(
        "Current releases of vLLM and transformers refuse or misread {}. `burnish convert --to "
        "compressed-tensors` gives what they load.",
        storages[0].format());
  }
  return plan;
}

std::map<std::string, Structure> Pipeline::pruned_after(size_t step) const {
  std::map<std::string, Structure> pruned;
  const auto add = [&](const std::string& name, Structure structure) {
    if (Structure& known = pruned[name]; structure.group > 0) known = structure;
  };
  for (const Plan& plan : std::span(plans_).first(std::min(step + 1, plans_.size()))) {
    for (size_t i = 0; plan.pruning && i < plan.pruning->layers.size(); ++i)
      add(plan.pruning->layers[i].name, plan.pruning->layers[i].sparsity.structure);
    for (size_t i = 0; plan.training && i < plan.training->maskings.size(); ++i) {
      const auto& [masking, names] = plan.training->maskings[i];
      if (!masking.ramp) continue;
      for (const std::string& name : names) add(name.substr(0, name.rfind('.')), masking.structure);
    }
  }
  return pruned;
}

std::map<std::string, Structure> Pipeline::pruned_before(size_t step) const {
  return step > 0 ? pruned_after(step - 1) : std::map<std::string, Structure>();
}

std::set<std::string> Pipeline::first_pruned_in_training(size_t step) const {
  if (step >= plans_.size() || !plans_[step].training) return {};
  std::set<std::string> names;
  for (const auto& entry : pruned_after(step)) names.insert(entry.first);
  for (const auto& entry : pruned_before(step)) names.erase(entry.first);
  return names;
}

void Pipeline::require_served(const std::string& gpu) {
  if (!storages_.empty()) {
    throw InputError("{}: vLLM no longer reads {}, on any GPU. Leave that out, or leave out --gpu.",
                     storages_[0][0].place, storages_[0][0].format());
  }
  burnish::require_served(plans_.back(), *last_source_, gpu, log_);
}

std::vector<RuntimeSupport> Pipeline::runtimes() const {
  if (!storages_.empty()) return {};
  // REAP keeps the codes and the layout of its source.
  if (plans_.back().expert_pruning) return runtime_support(*last_source_);
  return runtime_support(plans_.back(), *last_source_);
}

std::vector<int64_t> Pipeline::tensor_parallel_sizes() const {
  if (!storages_.empty()) return {};
  return burnish::tensor_parallel_sizes(plans_.back(), *last_source_);
}

std::string Pipeline::recipe_text() const {
  if (!recipe_.text.empty()) return recipe_.text;
  std::string text;
  for (const Plan& plan : plans_) text += plan.recipe;
  for (const SparseStorage& storage : recipe_.storage) text += spell_out(storage);
  return text;
}

}  // namespace burnish
