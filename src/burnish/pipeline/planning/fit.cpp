#include "pipeline/planning/fit.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "algorithms/solvers/knapsack.h"
#include "base/error.h"
#include "base/text.h"
#include "pipeline/planning/compression_plan.h"
#include "pipeline/planning/runtime_plan.h"
#include "quant/weights/expert_stacks.h"
#include "recipe/flags.h"
#include "recipe/grammar.h"

namespace burnish {
namespace {

constexpr const char* kUsualSchemes = "W2A16,W3A16,W4A16,W5A16,W6A16,W7A16,W8A16";

void read_limit(FitRequest& request) {
  const std::string& text = request.options.fit;
  std::string typed = lower_case(text);
  std::erase(typed, ' ');
  double number = 0;
  const std::string_view unit =
      std::from_chars(typed.data(), typed.data() + typed.size(), number).ptr;
  const bool in_bits = unit == "bits" || unit == "bit" || unit == "-bit" || unit == "bpw";
  // No model has so few bytes, so whoever typed 4.5 or 4b meant something else.
  const bool too_few = (unit.empty() || unit == "b") && number < 1000;
  if (in_bits ? !(number > 0 && number <= 64) : too_few || unit.find("bit") != unit.npos)
    throw InputError("--fit is \"{}\"; expected a size such as 4.5GB or 4.25bits.", text);
  if (in_bits) {
    request.bits = number;
  } else {
    request.bytes = parse_byte_size(text, "--fit");
  }
}

std::vector<std::string> read_schemes(std::string list) {
  for (char& letter : list) letter = letter == ',' ? ' ' : static_cast<char>(std::toupper(letter));
  std::vector<std::string> names;
  std::istringstream words(list);
  for (std::string name; words >> name;) {
    if (find_preset(name).inputs) {
      throw InputError(
          "--scheme {} also rounds inputs, whose loss --fit cannot weigh. List schemes such as "
          "W4A16,W8A16.",
          name);
    }
    if (std::count(names.begin(), names.end(), name) == 0) names.push_back(name);
  }
  if (names.size() < 2)
    throw InputError("With --fit, --scheme lists two or more to choose from, as in W4A16,W8A16.");
  return names;
}

// vLLM fuses all the experts of a block.
std::string selector_of(const std::string& layer) {
  if (!is_expert(layer)) return "";
  std::string pattern = "re:";
  for (const char letter : experts_of(layer) + ".")
    pattern += letter == '.' ? "\\." : std::string(1, letter);
  return pattern;
}

}  // namespace

FitRequest::FitRequest(const CompressOptions& given)
    : options(given), schemes(read_schemes(given.scheme.empty() ? kUsualSchemes : given.scheme)) {
  read_limit(*this);
  for (const auto& [flag, is_given] : {std::pair{"--recipe", !given.recipe.empty()},
                                       {"--layer-scheme", !given.layer_schemes.empty()},
                                       {"--method awq", lower_case(given.method) == "awq"}}) {
    if (is_given)
      throw InputError("{} cannot be combined with --fit, which writes the recipe.", flag);
  }
  if (!sparsity_flags(given).is_empty())
    throw InputError("--fit only quantizes. Prune in a run of its own, and fit its output.");
}

CompressOptions FitRequest::uniform(const std::string& scheme) const {
  CompressOptions flags = options;
  flags.scheme = scheme;
  // Its gradients cost next to nothing more, beside those that the choice needs.
  if (flags.method.empty()) flags.method = distill_algorithm().name;
  return flags;
}

Fit::Fit(FitRequest request, const Source& source, Log& log)
    : request_(std::move(request)), source_(source) {
  source.model->require_head("--fit");
  require_gradients(source.model->spec(), "--fit");
  if (request_.bytes >= source.checkpoint().file_bytes())
    log.note("The source is within --fit {} as it is.", request_.options.fit);
  Log unheard;  // The plan that is chosen says it all.
  std::optional<Plan> smallest;
  std::optional<int64_t> least_room;
  for (const std::string& name : request_.schemes) {
    Plan plan;
    try {
      plan = plan_compression(recipe_of(request_.uniform(name), unheard), source, unheard);
      if (!request_.options.gpu.empty())
        require_served(plan, source, request_.options.gpu, unheard);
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
  if (request_.bytes > 0) return request_.bytes - CheckpointWriter::file_bytes(plan.output());
  return static_cast<int64_t>(request_.bits * static_cast<double>(plan.quantized_weights()) / 8) -
         bytes_of(plan.quantized_output);
}

// Both are rounded up, so that either can be typed.
void Fit::refuse(const Plan& smallest) const {
  const double bits = 8 * static_cast<double>(bytes_of(smallest.quantized_output)) /
                      static_cast<double>(smallest.quantized_weights());
  const auto bytes = static_cast<double>(CheckpointWriter::file_bytes(smallest.output()));
  const auto [unit, symbol] = bytes < 1e9 ? std::pair{1e6, "MB"} : std::pair{1e9, "GB"};
  throw InputError(
      "--fit {} cannot be reached. The smallest that can is {}{}, or {}bits: every layer as {}, "
      "and {} that stay dense.",
      request_.options.fit, std::ceil(bytes / unit * 100) / 100, symbol,
      std::ceil(bits * 1000) / 1000, smallest.sets[0].encoding().description(),
      byte_size(bytes_of(smallest.dense_output)));
}

Recipe Fit::uniform() const {
  Log unheard;
  return recipe_of(request_.uniform(names_[widest_]), unheard);
}

Recipe Fit::best(const Losses& losses) const {
  std::vector<std::vector<Option>> options;
  for (const Unit& unit : units_) {
    std::vector<Option>& own = options.emplace_back();
    for (size_t i = 0; i < unit.bytes.size(); ++i)
      own.push_back({unit.bytes[i], losses.at(unit.layers[0]).at(i)});
  }
  // The headers' size depends a little on the choice.
  for (int64_t budget = budget_;;) {
    Recipe recipe = recipe_for(fill_knapsack(options, budget));
    Log unheard;
    const Plan plan = plan_compression(recipe, source_, unheard);
    if (room_in(plan) >= 0) return recipe;
    const int64_t less = bytes_of(plan.quantized_output) + room_in(plan);
    if (less >= budget) return recipe_for(std::vector(units_.size(), widest_));
    budget = less;
  }
}

Recipe Fit::recipe_for(const std::vector<size_t>& choices) const {
  std::string text = fmt::format(
      "# The schemes that --fit chose.\nfit_stage:\n  fit_modifiers:\n    {}:\n      "
      "ignore: {}\n      config_groups:\n",
      algorithm_->modifier, Json::array_of(request_.options.ignore).dump());
  for (size_t scheme = 0; scheme < names_.size(); ++scheme) {
    if (std::count(choices.begin(), choices.end(), scheme) == 0) continue;
    text += fmt::format("        {}:\n          weights: {}\n          targets:\n", names_[scheme],
                        encodings_[scheme].weights.to_json(Operand::kWeights).dump());
    for (size_t i = 0; i < units_.size(); ++i) {
      const Unit& unit = units_[i];
      if (choices[i] != scheme) continue;
      for (const std::string& target :
           unit.selector.empty() ? unit.layers : std::vector{unit.selector})
        text += fmt::format("            - {}\n", Json(target).dump());
    }
  }
  Log unheard;
  Recipe recipe = parse_recipe(text, "--fit", unheard);
  recipe.runtime = parse_runtime(request_.options.runtime);
  return recipe;
}

}  // namespace burnish
