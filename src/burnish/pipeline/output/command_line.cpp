#include "pipeline/output/command_line.h"

#include "base/text.h"

namespace burnish {

CommandLine::CommandLine(const Context& context, const std::string& name, const std::string& model)
    : name_(name),
      model_(redactor_.hide_path(model)),
      text_(fmt::format("burnish {} {} -o OUT", name,
                        shell_word(model_.starts_with('-') ? "./" + model_ : model_))) {
  if (!context.works_on_host()) ending_ += " --device " + context.device;
  if (context.ranks.count() > 1) ending_ += fmt::format(" --tp {}", context.ranks.count());
}

CommandLine& CommandLine::add(std::string_view flag, const std::string& value) {
  if (!value.empty())
    text_ += fmt::format(" {}{}{}", flag, value.starts_with('-') ? '=' : ' ', shell_word(value));
  return *this;
}

CommandLine& CommandLine::add(std::string_view flag, std::optional<int64_t> value) {
  return add(flag, value ? std::to_string(*value) : std::string());
}

CommandLine& CommandLine::add_if(bool set, std::string_view flag) {
  if (set) text_ += fmt::format(" {}", flag);
  return *this;
}

Json::Members CommandLine::members() const {
  if (!members_.empty()) return members_;
  return {{"job", name_}, {"model", Json::text(model_)}, {"command", Json::text(text_ + ending_)}};
}

}  // namespace burnish
