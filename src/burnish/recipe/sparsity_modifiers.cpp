// The modifiers that prune, train and store sparse.

#include "base/error.h"
#include "recipe/modifiers.h"

namespace burnish {
namespace {

constexpr double kMaxEpochs = 1e6;
// Every JSON file that a model needs, or that a job writes, has one of these words in its name.
constexpr std::array kReservedWords = {"config",   "token",  "vocab",  "safetensors",
                                       "template", "tekken", "burnish"};

std::vector<Target> targets_of(const Json& fields) {
  return require_targets(fields["targets"].or_else(kLinearClass), "some modules, such as [Linear]");
}

Structure structure_of(const Json& fields) {
  return read_structure(fields["mask_structure"].or_else("unstructured"));
}

void check_shares(const Json& shares) {
  if (shares.is_empty()) shares.reject("the share of weights to prune, such as 0.5");
  std::vector<Json> each = shares.is_array() ? shares.items() : std::vector<Json>();
  if (shares.is_object()) {
    for (const auto& member : shares.members()) each.push_back(member.second);
  }
  for (const Json& share : each.empty() ? std::vector{shares} : each) {
    if (share.number(0, 1) == 1) share.reject("a number below 1, or nothing would be left");
  }
}

Pruning read_pruning(const Json& fields, const Json& shares, const Pruner& pruner, Log& log) {
  Pruning pruning{
      fields.place(),      &pruner, targets_of(fields), read_targets(fields["ignore"]), shares,
      structure_of(fields)};
  if (pruning.structure.group == 0) {
    check_shares(shares);
    return pruning;
  }
  const Sparsity sparsity = Sparsity::of(pruning.structure);
  if (!shares.or_else(sparsity.share).equals(sparsity.share)) {
    log.warn("{} has no effect: {} removes {:.4g}%.", shares.place(), sparsity.description(),
             100 * sparsity.share);
  }
  pruning.shares = sparsity.share;
  return pruning;
}

Masking read_times(const Json& fields) {
  // SparseML wrote -1 for "not set".
  const auto epochs = [&](const char* key) {
    return fields[key].or_else(-1).number(-1, kMaxEpochs);
  };
  Masking masking{.start = std::max(epochs("start"), 0.0),
                  .period = std::max(epochs("update"), 0.0)};
  if (epochs("end") >= 0) masking.end = epochs("end");
  if (masking.end && *masking.end < masking.start) fields["end"].reject("at least `start`");
  return masking;
}

decltype(Masking::ramp) read_ramp(const Json& fields) {
  enum Kind { kCubic, kLinear, kPolynomial, kDecay, kSteps };
  const size_t kind = fields["update_scheduler"].or_else("cubic").choice(
      {"cubic", "linear", "polynomial", "polynomial_decay", "multi_step"});
  const double init = fields["init_sparsity"].number(0, 1);
  const double last = fields["final_sparsity"].number(init, 1);
  const Json arguments = fields["scheduler_args"].or_else(Json::object({}));
  arguments.require_keys({kind == kSteps ? "steps" : "exponent"});
  if (kind == kSteps) {
    std::map<double, double> shares = {{-1, init}};
    for (const Json& pair : arguments["steps"].items()) {
      if (pair.items().size() != 2) pair.reject("[epoch, sparsity]");
      shares[pair.items()[0].number(0, kMaxEpochs)] = pair.items()[1].number(0, 1);
    }
    return [shares](double epoch, double /*progress*/) {
      return std::prev(shares.upper_bound(epoch))->second;
    };
  }
  const double exponent =
      kind == kCubic ? 3
                     : (kind == kLinear ? 1 : arguments["exponent"].or_else(2).positive_number());
  return [=](double /*epoch*/, double progress) {
    return init + (last - init) * (kind == kPolynomial ? std::pow(progress, exponent)
                                                       : 1 - std::pow(1 - progress, exponent));
  };
}

void require_per_tensor(const Json& fields) {
  const Json globally = fields["apply_globally"].or_else(false);
  if (globally.boolean()) globally.reject("false: each tensor is pruned on its own");
}

void read_pruning_modifier(const Pruner& pruner, const Json& fields, Recipe& recipe, Log& log) {
  Pruning pruning = read_pruning(fields, fields["sparsity"], pruner, log);
  pruning.options = {
      fields["dampening_frac"].or_else(fields["percdamp"]).or_else(0.01).number(0, 1000),
      fields["block_size"].or_else(128).integer(1, INT32_MAX)};
  std::ignore = fields["preserve_sparsity_mask"].or_else(true).boolean();  // Zeros are always kept.
  const Json profile = fields["sparsity_profile"];
  if (!profile.or_else(fields["owl_m"]).or_else(fields["owl_lmbda"]).is_null()) {
    std::ignore = profile.choice({"owl"});
    if (pruning.structure.group > 0)
      profile.reject("none, since `mask_structure` fixes the sparsity");
    std::ignore = pruning.shares.number();
    pruning.owl = {fields["owl_m"].positive_number(), fields["owl_lmbda"].number(0, 0.5)};
  }
  recipe.add_step(pruning, log);
}

void read_magnitude_modifier(const Json& fields, Recipe& recipe, Log& log) {
  require_per_tensor(fields);
  const Json shares = fields["final_sparsity"];
  if (!fields["init_sparsity"].or_else(shares).equals(shares))
    log.note("{} does not train, and so prunes to `final_sparsity` at once.", fields.place());
  recipe.add_step(read_pruning(fields, shares, kMagnitudePruner, log), log);
}

void read_reap_modifier(const Json& fields, Recipe& recipe, Log& log) {
  ExpertPruning pruning{fields.place(), fields["sparsity"].number(0, 1)};
  for (const std::string& pattern : fields["ignore"].or_else(Json::array({})).strings())
    pruning.ignore.emplace_back("re:.*(?:" + pattern + ")");
  // A recipe may write only inside the output folder.
  const Json path = fields["report_path"];
  pruning.report = fs::path(path.or_else("").string()).filename();
  const bool taken = std::ranges::any_of(kReservedWords, [&](std::string_view word) {
    return pruning.report.find(word) != std::string::npos;
  });
  if (!path.is_null() && (!pruning.report.ends_with(".json") || taken))
    path.reject("a name of its own that ends in .json, such as reap.json");
  recipe.add_step(pruning, log);
}

void read_storage_modifier(const Json& fields, Recipe& recipe, Log& /*log*/) {
  add_storage(fields["format"],
              {fields.place(), read_targets(fields["targets"]), read_targets(fields["ignore"])},
              recipe);
}

void skip_constant_modifier(const Json& fields, Recipe& /*recipe*/, Log& log) {
  log.note("{} is not needed outside training: pruned weights always stay zero.", fields.place());
}

void train_constant_modifier(const Json& fields, Training& training, Log& log) {
  const Masking masking = read_times(fields);
  if (masking.end)
    log.note("{} does not free the zeros: pruned weights stay pruned.", fields["end"].place());
  training.maskings.push_back({masking, targets_of(fields), read_targets(fields["ignore"])});
}

void train_magnitude_modifier(const Json& fields, Training& training, Log& /*log*/) {
  require_per_tensor(fields);
  Masking masking = read_times(fields);
  masking.ramp = read_ramp(fields);
  masking.structure = structure_of(fields);
  training.maskings.push_back({masking, targets_of(fields), read_targets(fields["ignore"])});
}

void train_distillation_modifier(const Json& fields, Training& training, Log& /*log*/) {
  if (training.distillation)
    throw InputError("{} is the second distillation modifier in its stage. Merge the two.",
                     fields.place());
  const Json transforms = fields["transforms"].or_else("identity");
  for (const Json& name : transforms.is_array() ? transforms.items() : std::vector{transforms})
    std::ignore = name.choice({"identity"});
  const Json arguments = fields["comparison_args"].or_else(Json::object({}));
  arguments.require_keys({"temperature"});
  const Masking times = read_times(fields);
  Objective objective{.task_weight = fields["orig_scale"].or_else(1).number(0, 1e6),
                      .temperature = arguments["temperature"].or_else(1).number(0.01, 100),
                      .comparison = static_cast<Objective::Comparison>(
                          fields["comparison"]
                              .or_else("kl_divergence")
                              .choice({"square_head", "mse", "kl_divergence"})),
                      .block_weight = fields["distill_scale"].or_else(1).positive_number()};
  training.distillation = {times.start, times.end, objective};
  training.distilled =
      require_targets(fields["targets"], "blocks, such as \"re:model.layers.\\d+$\", or the head");
}

}  // namespace

void add_sparsity_modifiers(std::vector<Modifier>& modifiers) {
  for (const Pruner* pruner : all_pruners()) {
    // MagnitudePruningModifier has other keys, since it also trains.
    if (pruner == &kMagnitudePruner) continue;
    Modifier::Keys keys = {"sparsity",  "sparsity_profile", "mask_structure", "owl_m",
                           "owl_lmbda", "targets",          "ignore"};
    if (pruner->needs == Pruner::kHessian)
      keys.insert(keys.end(),
                  {"block_size", "dampening_frac", "percdamp", "preserve_sparsity_mask"});
    modifiers.push_back({std::string(pruner->modifier), keys,
                         std::bind_front(read_pruning_modifier, std::cref(*pruner))});
  }
  const Modifier::Keys magnitude = {"targets",          "init_sparsity",  "final_sparsity",
                                    "update_scheduler", "scheduler_args", "mask_structure",
                                    "apply_globally",   "ignore"};
  const Modifier::Keys distillation = {"targets",      "comparison",      "comparison_args",
                                       "transforms",   "transforms_args", "orig_scale",
                                       "distill_scale"};
  modifiers.insert(
      modifiers.end(),
      {{"ConstantPruningModifier",
        {"targets", "ignore"},
        skip_constant_modifier,
        train_constant_modifier},
       {"MagnitudePruningModifier", magnitude, read_magnitude_modifier, train_magnitude_modifier},
       {"OutputDistillationModifier", distillation, nullptr, train_distillation_modifier},
       {"SparseStorageModifier", {"format", "targets", "ignore"}, read_storage_modifier},
       {"REAPPruningModifier", {"sparsity", "ignore", "report_path"}, read_reap_modifier}});
}

std::vector<std::string> sparse_format_names() {
  return {std::string(kBitmask.name), std::string(kBitmask24.name),
          std::string(kMarlin24Format.name), "dense"};
}

void add_storage(const Json& name, SparseStorage storage, Recipe& recipe) {
  const size_t kind = name.choice(sparse_format_names());
  if (kind == 3) return;
  storage.bitmask = std::array<const BitmaskFormat*, 3>{&kBitmask, &kBitmask24, nullptr}[kind];
  for (const SparseStorage& earlier : recipe.storage) {
    if (storage.bitmask == nullptr || earlier.bitmask == nullptr ||
        earlier.bitmask == storage.bitmask)
      continue;
    name.reject(fmt::format("{}, as at {}, or marlin-24: a config can name only one bitmask format",
                            earlier.bitmask->name, earlier.place));
  }
  recipe.storage.push_back(std::move(storage));
}

}  // namespace burnish
