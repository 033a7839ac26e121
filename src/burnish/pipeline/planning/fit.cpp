#include "pipeline/planning/fit.h"

#include "algorithms/solvers/knapsack.h"
#include "base/error.h"
#include "base/text.h"
#include "pipeline/planning/quantization_plan.h"
#include "pipeline/planning/runtime_plan.h"
#include "quant/weights/expert_stacks.h"
#include "recipe/flags.h"
#include "recipe/recipe_text.h"

namespace burnish {
namespace {

// Runtimes need one scheme for all the experts of a block, so one selector names them all.
std::string selector_of(const std::string& layer) {
  return is_expert(layer) ? "re:" + Selector::escape(experts_of(layer) + ".") : "";
}

}  // namespace

Fit::Fit(const CompressOptions& options, const FitRequest& request, const Source& source, Log& log)
    : options_(options), request_(request), source_(source) {
  source.model->require_head("--fit", "Choose a --scheme instead.");
  require_gradients(source.model->spec(), "--fit");
  if (request_.bytes >= source.checkpoint().file_bytes())
    log.note("The source is within --fit {} as it is.", options_.fit);
  Log silent;  // Only the plan that is chosen logs its messages.
  std::optional<Plan> smallest;
  std::optional<int64_t> least_room;
  for (const std::string& name : request_.schemes) {
    Plan plan;
    try {
      plan = plan_quantization(uniform_recipe(options_, name), source, silent);
      if (!options_.gpu.empty()) require_gpu_support(plan, source, options_.gpu, silent);
    } catch (const InputError& error) {
      if (!smallest && name == request_.schemes.back()) throw;
      log.note("--fit leaves out {}. {}", name, error.what());
      continue;
    }
    const int64_t room = room_in(plan);
    if (room >= 0 && room < least_room.value_or(INT64_MAX)) {
      least_room = room;
      widest_ = names_.size();
      budget_ = bytes_of(plan.quantized_output) + room;
    }
    add_scheme(name, plan);
    if (!smallest || room > room_in(*smallest)) smallest = std::move(plan);
  }
  if (!least_room) refuse(*smallest);
}

void Fit::add_scheme(const std::string& name, const Plan& plan) {
  names_.push_back(name);
  encodings_.push_back(plan.sets[0].encoding());
  algorithm_ = plan.sets[0].method->algorithm;
  size_t count = 0;
  for (const Plan::Set& set : plan.sets) {
    const std::string selector = selector_of(set.layers[0].name);
    if (count == 0 || selector.empty() || selector != units_[count - 1].selector) ++count;
    if (count > units_.size()) units_.push_back({selector});
    Unit& unit = units_[count - 1];
    unit.bytes.resize(names_.size());
    for (const Plan::Layer& layer : set.layers) {
      if (names_.size() == 1) unit.layers.push_back(layer.name);
      for (const TensorInfo& tensor : layer.target.tensors()) unit.bytes.back() += tensor.bytes();
    }
  }
}

int64_t Fit::room_in(const Plan& plan) const {
  if (request_.bytes > 0)
    return request_.bytes - CheckpointWriter::file_bytes(plan.output(), *plan.container);
  return static_cast<int64_t>(request_.bits * static_cast<double>(plan.quantized_weights()) / 8) -
         bytes_of(plan.quantized_output);
}

// The size and the bits are rounded up, so that the user can pass either to --fit.
void Fit::refuse(const Plan& smallest) const {
  const double bits = 8 * static_cast<double>(bytes_of(smallest.quantized_output)) /
                      static_cast<double>(smallest.quantized_weights());
  const auto bytes =
      static_cast<double>(CheckpointWriter::file_bytes(smallest.output(), *smallest.container));
  const auto [unit, symbol] = bytes < 1e9 ? std::pair{1e6, "MB"} : std::pair{1e9, "GB"};
  throw InputError(
      "--fit {} cannot be reached. The smallest that can is {}{}, or {}bits: every layer as {}, "
      "and {} that stay dense.",
      options_.fit, std::ceil(bytes / unit * 100) / 100, symbol, std::ceil(bits * 1000) / 1000,
      smallest.sets[0].encoding().description(), byte_size(bytes_of(smallest.dense_output)));
}

Recipe Fit::uniform() const { return uniform_recipe(options_, names_[widest_]); }

Recipe Fit::best(const Losses& losses) const {
  std::vector<std::vector<Option>> options;
  for (const Unit& unit : units_) {
    std::vector<Option>& own = options.emplace_back();
    for (size_t i = 0; i < unit.bytes.size(); ++i)
      own.push_back({unit.bytes[i], losses.at(unit.layers[0]).at(i)});
  }
  // The size of the headers depends a little on the choice, so the budget may have to shrink.
  for (int64_t budget = budget_;;) {
    Recipe recipe = recipe_for(fill_knapsack(options, budget));
    Log silent;
    const Plan plan = plan_quantization(recipe, source_, silent);
    if (room_in(plan) >= 0) return recipe;
    const int64_t less = bytes_of(plan.quantized_output) + room_in(plan);
    if (less >= budget) return recipe_for(std::vector(units_.size(), widest_));
    budget = less;
  }
}

Recipe Fit::recipe_for(const std::vector<size_t>& choices) const {
  Quantization chosen{.place = "--fit", .ignore = targets_from(options_.ignore, "--ignore")};
  for (size_t scheme = 0; scheme < names_.size(); ++scheme) {
    Quantization::Group group{
        names_[scheme], "--fit", {}, LayerQuantization{encodings_[scheme], {algorithm_}}};
    for (size_t i = 0; i < units_.size(); ++i) {
      if (choices[i] != scheme) continue;
      const Unit& unit = units_[i];
      for (const std::string& text :
           unit.selector.empty() ? unit.layers : std::vector{unit.selector})
        group.targets.push_back({Selector(text), "--fit"});
    }
    if (!group.targets.empty()) chosen.groups.push_back(std::move(group));
  }
  return {.source = "--fit",
          .text = fit_to_yaml(chosen),
          .quantizations = {chosen},
          .runtime = parse_runtime(options_.runtime)};
}

}  // namespace burnish
