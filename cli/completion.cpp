#include "completion.h"

#include <fmt/format.h>

#include "base/text.h"
#include "pipeline/planning/conversion_plan.h"
#include "recipe/flags.h"
#include "recipe/modifiers.h"
#include "runtimes/gpu_models.h"

namespace burnish::cli {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view kBash = R"sh(_burnish() {
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _burnish burnish
)sh";

constexpr std::string_view kZsh = R"sh(_burnish() {
  local -a found=(${(f)"$(${~words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then
    compadd -M 'm:{a-zA-Z}={A-Za-z}' -a found
  else
    compset -P '--*='
    _files
  fi
}
compdef _burnish burnish
)sh";

constexpr std::string_view kFish = R"sh(function __burnish_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l last (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~' $HOME -- $words[1])
    $program __complete $words[2..] "$last" 2>/dev/null
end
complete -c burnish -n 'count (__burnish_complete) >/dev/null' -f -a '(__burnish_complete)'
)sh";

Words shell_names() { return {"bash", "fish", "zsh"}; }

// Returns the values that may follow a flag, or the command `completion`.
Words values_of(const std::string& flag) {
  if (flag == "completion") return shell_names();
  if (flag == "--scheme") return preset_names();
  if (flag == "--method") return method_names();
  if (flag == "--prune") return pruner_names();
  if (flag == "--sparse-format") return sparse_format_names();
  if (flag == "--runtime") return runtime_names();
  if (flag == "--to") return conversion_targets();
  if (flag == "--device") return {"cpu", "cuda"};
  if (flag == "--expert-tokens") return {"auto", "all", "routed"};
  Words gpus = flag == "--gpu" ? gpu_names() : Words();
  for (std::string& name : gpus) std::replace(name.begin(), name.end(), ' ', '-');
  return gpus;
}

Words flag_names(const CLI::App& command) {
  Words flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return flags;
}

Words candidates(const CLI::App& app, const Words& before, const std::string& last) {
  const CLI::App* command = &app;
  for (const CLI::App* each : app.get_subcommands(nullptr)) {
    if (!before.empty() && before[0] == each->get_name()) command = each;
  }
  if (const size_t equals = last.find('='); last.starts_with("--") && equals != std::string::npos) {
    Words values = values_of(last.substr(0, equals));
    for (std::string& value : values) value.insert(0, last, 0, equals + 1);
    return values;
  }
  if (last.starts_with('-')) return flag_names(*command);
  return before.empty() ? command_names(app) : values_of(before.back());
}

}  // namespace

void add_completion(CLI::App& app) {
  CLI::App* command = app.add_subcommand("completion", "Print a shell script for tab completion");
  command->footer("Example:\n  burnish completion bash >> ~/.bashrc");
  const CLI::Option* shell = command->add_option("SHELL")->type_name("TEXT")->required()->check(
      CLI::IsMember(shell_names()));
  command->callback([shell] {
    const auto name = shell->as<std::string>();
    fmt::print("{}", name == "bash" ? kBash : (name == "fish" ? kFish : kZsh));
  });
}

std::vector<std::string> command_names(const CLI::App& app) {
  Words names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  return names;
}

std::vector<std::string> complete(const CLI::App& app, std::vector<std::string> words) {
  // bash passes the "=" of --flag=value as a separate word.
  if (words.empty() || words.back() == "=") words.emplace_back();
  std::erase(words, "=");
  const std::string last = words.back();
  words.pop_back();
  Words found = candidates(app, words, last);
  std::erase_if(found, [&](const std::string& word) {
    return !lower_case(word).starts_with(lower_case(last));
  });
  return found;
}

}  // namespace burnish::cli
