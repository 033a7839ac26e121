// Parses the outline of a recipe: stages hold groups, and groups hold modifiers.

#include "recipe/grammar.h"

#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "recipe/modifiers.h"
#include "recipe/variables.h"

namespace burnish {
namespace {

// llm-compressor numbers stages whose names clash when it saves them.
bool is_stage(const std::string& key) {
  return key.substr(0, key.find_last_not_of("_0123456789") + 1).ends_with("_stage");
}
bool is_group(const std::string& key) { return key.ends_with("_modifiers"); }

[[noreturn]] void reject_section(const std::string& key, const Json& section, bool at_top) {
  if (key.ends_with("Modifier")) {
    throw InputError(
        "{} is misplaced. A modifier belongs in a group such as `quant_modifiers`, and that in a "
        "stage such as `quant_stage`; check its indentation.",
        section.place());
  }
  if (is_stage(key)) {
    throw InputError("{} is a stage inside a stage. Move it to the top level.", section.place());
  }
  const std::string stem = key == "stage" ? "quant" : key.substr(0, key.rfind('_'));
  std::vector<std::string> names = {stem + "_modifiers", at_top ? stem + "_stage" : "run_type"};
  throw InputError("{} is not {}. The nearest is `{}`; check its indentation too.", section.place(),
                   at_top ? "a stage, whose name ends in `_stage`"
                          : "a group of modifiers, whose name ends in `_modifiers`",
                   nearest(key, names));
}

void require_content(const Json& section, const char* content) {
  if (!section.is_empty() && section.is_object()) return;
  section.reject(fmt::format("{}, indented below it", content));
}

// Whether a modifier, as given, makes sense only in training.
bool only_trains(const std::string& name, const Json& fields) {
  const bool scheduled = fields.contains("start") || fields.contains("end");
  return name == "ConstantPruningModifier" || name == "OutputDistillationModifier" ||
         (name == "MagnitudePruningModifier" && scheduled);
}

// Whether a stage trains. Without a `run_type` its modifiers decide, and if they could go either
// way, its name does.
bool trains(const std::string& name, const Json& stage, const std::vector<Json>& groups) {
  if (!stage["run_type"].is_null()) return stage["run_type"].choice({"oneshot", "train"}) == 1;
  if (name.find("oneshot") != std::string::npos) return false;
  const bool named =
      name.find("train") != std::string::npos || name.find("finetun") != std::string::npos;
  bool any = false;
  for (const Json& group : groups) {
    require_content(group, "modifiers");
    for (const auto& [modifier, fields] : group.members()) {
      if (only_trains(modifier, fields)) {
        any = true;
      } else if (modifier != "MagnitudePruningModifier") {
        return false;
      }
    }
  }
  return any || named;
}

void read_groups(const std::string& name, const Json& stage, Recipe& recipe, Log& log) {
  std::vector<Json> groups;
  for (const auto& [key, entry] : stage.members()) {
    if (is_group(key)) groups.push_back(entry);
  }
  const bool is_training = trains(lower_case(name), stage, groups);
  if (is_training && !recipe.quantizations.empty())
    log.warn("{} comes after a quantizing modifier, but trains before it.", stage.place());
  if (is_training) recipe.add_step(Training{stage.place()}, log);
  for (const Json& group : groups) {
    require_content(group, "modifiers");
    for (const auto& [modifier, fields] : group.members()) {
      if (is_stage(modifier) || is_group(modifier))
        throw InputError("{} is inside a group of modifiers. Indent it less.", fields.place());
      read_modifier(modifier, fields, is_training, recipe, log);
    }
  }
}

void read_stage(const std::string& name, const Json& stage, Recipe& recipe, Log& log) {
  require_content(stage, "groups of modifiers");
  for (const auto& [key, entry] : stage.members()) {
    if (!is_group(key) && key != "run_type") reject_section(key, entry, false);
  }
  read_groups(name, stage, recipe, log);
}

// Returns the front matter of a Markdown file, padded so that its lines keep their numbers.
std::string front_matter(const std::string& text, const std::string& path) {
  std::istringstream lines(text);
  std::string matter;
  std::string fence;
  for (std::string line; std::getline(lines, line); matter += '\n') {
    const std::string bare = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (!fence.empty() && bare == fence) return matter;
    if (!fence.empty()) {
      matter += line;
    } else if (bare.ends_with("---") || bare.ends_with("+++")) {
      fence = bare.substr(bare.size() - 3);
    } else if (!bare.empty()) {
      break;
    }
  }
  throw InputError("{} does not start with a recipe between two lines of `---`.", path);
}

}  // namespace

Recipe read_recipe(const std::string& path_or_text, Log& log) {
  if (path_or_text.find('\n') != std::string::npos || path_or_text.starts_with('{')) {
    return parse_recipe(path_or_text, "The recipe", log);
  }
  const std::string text = read_text(path_or_text, kMaxRecipeBytes);
  const bool markdown = lower_case(path_or_text).ends_with(".md");
  return parse_recipe(markdown ? front_matter(text, path_or_text) : text, path_or_text, log);
}

Recipe parse_recipe(const std::string& text, const std::string& source, Log& log) {
  if (std::ssize(text) > kMaxRecipeBytes) {
    throw InputError("{} is over the limit of {}.", source, byte_size(kMaxRecipeBytes));
  }
  const Json document = Json::parse_yaml(text, source);
  if (!document.is_object() || document.is_empty()) {
    throw InputError("{} holds no recipe. One starts with a stage, such as `quant_stage:`.",
                     source);
  }
  Recipe recipe{source, text};
  Variables used;
  const Json top = substitute_variables(document, used);
  bool loose_groups = false;  // Groups outside any stage form one stage together.
  for (const auto& [key, entry] : top.members()) {
    if (is_stage(key)) {
      read_stage(key, entry, recipe, log);
    } else if (is_group(key)) {
      if (!std::exchange(loose_groups, true)) read_groups("", top, recipe, log);
    } else if (key == "stages") {
      for (const auto& stage : entry.members()) read_stage(stage.first, stage.second, recipe, log);
    } else if (entry.is_object() || key.ends_with("Modifier")) {
      reject_section(key, entry, true);
    } else if (key != "version" && !used.contains(key)) {
      throw InputError(
          "{} stands outside every stage, and no eval(...) uses it, so it would have no effect. "
          "Indent it under its modifier, or remove it.",
          entry.place());
    }
  }
  if (!recipe.is_empty()) return recipe;
  throw InputError("{} would change nothing. Add a modifier such as `QuantizationModifier`.",
                   source);
}

}  // namespace burnish
