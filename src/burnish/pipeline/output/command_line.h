#pragma once

#include "base/json.h"
#include "execution/context.h"
#include "io/redaction.h"

namespace burnish {

/// The command, for a POSIX shell, that repeats a job into a folder named OUT. It goes into the
/// report, so a file appears by its name alone.
class CommandLine {
 public:
  CommandLine(Json::Members members, Redactor redactor)
      : members_(std::move(members)), redactor_(std::move(redactor)) {}
  CommandLine(const Context& context, const std::string& name, const std::string& model);

  CommandLine& add(std::string_view flag, const std::string& value);
  CommandLine& add(std::string_view flag, std::optional<int64_t> value);
  CommandLine& add_if(bool set, std::string_view flag);

  /// The report's `job`, `model` and `command`.
  [[nodiscard]] Json::Members members() const;
  /// The redactor hides the command's paths and secrets.
  [[nodiscard]] const Redactor& redactor() const { return redactor_; }

 private:
  Json::Members members_;
  Redactor redactor_;
  std::string name_;
  std::string model_;
  std::string text_;
  std::string ending_;
};

}  // namespace burnish
