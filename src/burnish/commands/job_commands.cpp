#include "commands/job_commands.h"

#include "base/text.h"

namespace burnish {
namespace {

using Words = std::vector<std::string>;

// Each overload returns one word for each time that a flag with this value is given.
Words words_of(const Words& values) { return values; }

template <typename T>
Words words_of(const T& value) {
  return {fmt::format("{}", value)};
}

template <typename T>
Words words_of(const std::optional<T>& value) {
  return value ? words_of(*value) : Words();
}

// Maps each flag's name to its words.
std::map<std::string, Words> values_of(const FlagGroups& groups) {
  std::map<std::string, Words> values;
  for (const FlagGroup& group : groups) {
    for (const Flag& flag : group.flags)
      values[flag.name] = std::visit([](auto* value) { return words_of(*value); }, flag.value);
  }
  return values;
}

std::string flag_text(const Flag& flag, std::string value, Redactor& redactor) {
  if (value.empty() || (flag.traits & Flag::kUnreported) != 0) return "";
  if (std::holds_alternative<bool*>(flag.value)) return " " + flag.name;
  if ((flag.traits & Flag::kPath) != 0) value = redactor.hide_path(value);
  if (constexpr const char* kPlaceholder = "REPOSITORY"; (flag.traits & Flag::kRepository) != 0)
    redactor.hide(std::exchange(value, kPlaceholder), kPlaceholder);
  return fmt::format(" {}{}{}", flag.name, value.starts_with('-') ? '=' : ' ', shell_word(value));
}

// Lists the flags whose values differ from their defaults, and then `ending`.
template <typename Options>
CommandLine command_from(const Job& job, const char* name, Options& options,
                         const char* ending = "") {
  Redactor redactor;
  const std::string model = redactor.hide_path(options.model);
  std::string text = fmt::format("burnish {} {} -o OUT", name,
                                 shell_word(model.starts_with('-') ? "./" + model : model));
  Options defaults;
  const auto usual = values_of(flags_of(defaults));
  const FlagGroups groups = flags_of(options);
  const auto given = values_of(groups);
  for (const FlagGroup& group : groups) {
    for (const Flag& flag : group.flags) {
      if (given.at(flag.name) == usual.at(flag.name)) continue;
      for (const std::string& value : given.at(flag.name)) text += flag_text(flag, value, redactor);
    }
  }
  if (!job.works_on_host()) text += " --device " + job.device;
  if (job.ranks.count() > 1) text += fmt::format(" --tp {}", job.ranks.count());
  return {{{"job", name}, {"model", Json::text(model)}, {"command", Json::text(text + ending)}},
          redactor};
}

bool is_config_text(const std::string& config) {
  std::error_code absent;
  return !config.empty() && !fs::exists(config, absent);
}

}  // namespace

CommandLine command_of(const Job& job, CompressOptions options, const std::string& used_config) {
  if (is_config_text(options.config)) options.config = used_config;
  options.expert_tokens = lower_case(options.expert_tokens);
  return command_from(job, "compress", options);
}

CommandLine command_of(const Job& job, TrainOptions options, const std::string& used_config) {
  if (is_config_text(options.config)) options.config = used_config;
  return command_from(job, "train", options);
}

CommandLine command_of(const Job& job, ConvertOptions options) {
  return command_from(job, "convert", options);
}

CommandLine command_of(const Job& job, CheckOptions options) {
  return command_from(job, "check", options, " --fix");
}

}  // namespace burnish
