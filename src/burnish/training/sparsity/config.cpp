#include "training/sparsity/config.h"

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "training/sparsity/selection.h"

namespace burnish {
namespace {

using Keys = std::vector<std::string>;

// The older and the newer syntax give `schedule` different meanings, so one block cannot mix them.
bool uses_older_syntax(const Json& block) {
  if (!block.is_object()) return false;
  const Json older = block["param_name_patterns"].or_else(block["sparsity_schedule"]);
  const Json newer = block["algorithm"].or_else(block["param_filter"]).or_else(block["update"]);
  if (!older.is_null() && !newer.is_null()) {
    throw InputError(
        "{} belongs to Cerebras' older interface, and {} to the newer. Use `type`, "
        "`param_name_patterns` and `schedule`, or `algorithm`, `param_filter` and `update`.",
        older.place(), newer.place());
  }
  if (!older.is_null()) return true;
  const Json schedule = block["schedule"];
  const bool ramps =
      block["sparsity"].is_null() && schedule.is_object() && schedule.contains("type");
  return block.contains("type") && newer.is_null() && !ramps;
}

// A group's own options, which override those of the block.
struct Options {
  [[nodiscard]] Json operator[](const std::string& key) const {
    return own[key].is_null() ? shared[key] : own[key];
  }
  [[nodiscard]] Json merged() const {
    Json result = shared;
    for (const auto& [key, value] : own.members()) result = result.with(key, value);
    return result;
  }

  Json shared;
  Json own = Json::object({});
};

// Reads the groups of one `sparsity:` block. The members are the arguments of read_mask_groups.
struct Reader {
  std::vector<MaskGroup> read_older(const Json& block) {
    const MaskAlgorithm algorithm = find_mask_algorithm(block["type"], false, extensions);
    const std::vector<Selection> selections =
        select_by_patterns(block["param_name_patterns"], parameters, extensions.filter, log);
    if (selections.empty()) {
      throw InputError("{} has no parameter to make sparse. Check `param_name_patterns`.",
                       block.place());
    }
    const Json shared = expand(block.without("type").without("param_name_patterns"), algorithm);
    std::vector<MaskGroup> groups;
    for (const Selection& selection : selections) {
      const Options options{shared, expand(selection.options, algorithm)};
      if (!options.own["sparsity"].is_null()) require_ramp(algorithm, options.own["sparsity"]);
      groups.push_back(
          group_of(algorithm, selection, options, options["sparsity"], options["schedule"]));
    }
    return groups;
  }

  std::vector<MaskGroup> read_newer(const Json& block) {
    std::vector<MaskGroup> groups;
    std::set<size_t> taken;
    for (const Json& item : block.is_array() ? block.items() : std::vector{block}) {
      const Json entry =
          item.is_object() ? item : item.holding(Json::object({{"sparsity", item.number(0, 1)}}));
      if (!entry["type"].is_null())
        log.warn("{} is now called `algorithm`.", entry["type"].place());
      const MaskAlgorithm algorithm = find_mask_algorithm(
          entry["algorithm"].or_else(entry["type"]).or_else("static"), true, extensions);
      const Options options{entry.without("algorithm").without("type").without("param_filter")};
      require_keys(options.shared, algorithm, "update");
      if (!entry["sparsity"].is_null() && !entry["schedule"].is_null())
        entry["schedule"].reject(
            "none: here it is another name for `sparsity`, and `update` says when");
      const Json sparsity = entry["schedule"].is_null() ? entry["sparsity"] : entry["schedule"];
      require_ramp(algorithm, sparsity);
      if (!algorithm.update && sparsity.equals(1)) sparsity.reject("a number below 1");

      Selection selection = select_by_globs(entry["param_filter"], parameters, extensions.filter);
      std::erase_if(selection.members, [&](size_t member) { return !taken.insert(member).second; });
      if (selection.members.empty())
        log.warn("{}: no parameter is selected for sparsity.", entry["param_filter"].location());
      groups.push_back(group_of(algorithm, selection, options, sparsity,
                                algorithm.update ? entry["update"].or_else(1) : entry["update"]));
    }
    return groups;
  }

  static void require_keys(const Json& options, const MaskAlgorithm& algorithm, const char* more) {
    if (!algorithm.keys) return;
    Keys keys = {"sparsity", "init_method", "schedule", "seed", "add_summaries", "name", more};
    keys.insert(keys.end(), algorithm.keys->begin(), algorithm.keys->end());
    options.require_keys(keys);
  }

  static void require_ramp(const MaskAlgorithm& algorithm, const Json& sparsity) {
    if (algorithm.name != "gmp" || !is_constant(sparsity)) return;
    sparsity.reject(
        "a list or a schedule, since gmp prunes gradually. `static` keeps one sparsity");
  }

  // Checks a group's options, and rewrites its `sparsity_schedule`, if it has one.
  Json expand(const Json& options, const MaskAlgorithm& algorithm) {
    require_keys(options, algorithm, "sparsity_schedule");
    const Json pairs = options["sparsity_schedule"];
    if (pairs.is_null()) return options;
    if (!algorithm.update) pairs.reject("none, since static masks never change. Try `type: gmp`");
    if (const Json lost = options["sparsity"].or_else(options["schedule"]); !lost.is_null())
      log.warn("{} has no effect, since `sparsity_schedule` replaces it.", lost.place());
    return expand_sparsity_schedule(options);
  }

  MaskGroup group_of(const MaskAlgorithm& algorithm, const Selection& selection,
                     const Options& options, const Json& sparsity, const Json& updates) {
    const Json init = options["init_method"].or_else(init_method);
    MaskGroup group{
        .members = selection.members,
        .algorithm = algorithm,
        .initialize = find_init_method(init, extensions),
        .seed = options["seed"].is_null() ? seed : options["seed"].integer(0, INT64_MAX),
        .pattern = selection.pattern,
        .options = options.merged()};
    if (algorithm.update) {
      group.updates = read_updates(updates, extensions);
    } else if (!updates.is_null()) {
      updates.reject("none, since static masks never change");
    } else if (!is_constant(sparsity)) {
      sparsity.reject("one number, since static masks never change");
    }
    if (algorithm.update || !sparsity.is_null() || !init.equals("from_zeros"))
      group.sparsity = read_share(sparsity, extensions);
    std::ignore = options["add_summaries"].or_else(false).boolean();
    if (algorithm.keys) read_own_options(options, group);
    describe(group);
    return group;
  }

  void read_own_options(const Options& options, MaskGroup& group) {
    group.drop_fraction = read_share(options["drop_fraction"].or_else(0.3), extensions);
    if (const Json ties = options["tiebreak"]; !ties.is_null())
      log.warn("{} has no effect: among equal weights, the later one is kept.", ties.place());
    const Json rows = options["balance_out_groups"];
    const Json columns = options["balance_in_groups"];
    if (!rows.is_null() && !columns.is_null())
      columns.reject("none, since there is `balance_out_groups`");
    group.row_bands = read_bands(rows, group, 0);
    group.column_bands = read_bands(columns, group, 1);
  }

  [[nodiscard]] int64_t read_bands(const Json& entry, const MaskGroup& group, size_t axis) const {
    if (entry.is_null()) return 1;
    const int64_t bands = entry.integer(1, INT32_MAX);
    for (const size_t member : group.members) {
      const sparse::Parameter& parameter = parameters[member];
      if (parameter.shape.size() > 1 && parameter.shape[axis] % bands == 0) continue;
      entry.reject(fmt::format("a number that divides the {} of {}, which is {}",
                               axis == 0 ? "outputs" : "inputs", parameter.name,
                               to_string(parameter.shape)));
    }
    return bands;
  }

  void describe(const MaskGroup& group) {
    Keys names;
    for (const size_t member : group.members) names.push_back(parameters[member].name);
    const std::string start =
        fmt::format("Sparsity {} with {}", group.algorithm.name, group.options.dump());
    log.note("{} for {}.", start, count_of(std::ssize(names), "tensor"));
    log.detail("{} for {}.", start, list_of(names, SIZE_MAX));
  }

  const std::vector<sparse::Parameter>& parameters;
  const sparse::Extensions& extensions;
  uint64_t seed;
  Log& log;
  const char* init_method;
};

}  // namespace

std::vector<MaskGroup> read_mask_groups(const Json& block,
                                        const std::vector<sparse::Parameter>& parameters,
                                        const sparse::Extensions& extensions, uint64_t seed,
                                        Log& log, const char* init_method) {
  if (block.is_empty()) block.reject("options such as {type: static, sparsity: 0.5}");
  Reader reader{parameters, extensions, seed, log, init_method};
  return uses_older_syntax(block) ? reader.read_older(block) : reader.read_newer(block);
}

}  // namespace burnish
