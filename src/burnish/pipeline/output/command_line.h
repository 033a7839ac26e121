#pragma once

#include "base/json.h"
#include "execution/context.h"
#include "io/redaction.h"

namespace burnish {

/// The command, for a POSIX shell, that repeats a job into a folder named OUT. It goes into the
/// report, so a file appears by its name alone. An option with no value is left out.
class CommandLine {
 public:
  CommandLine(const Context& context, const std::string& name, const std::string& model);

  CommandLine& add(std::string_view flag, const std::string& value);
  CommandLine& add(std::string_view flag, const std::vector<std::string>& values);
  CommandLine& add(std::string_view flag, std::optional<int64_t> value);
  CommandLine& add_if(bool set, std::string_view flag);
  /// Adds a value that may be a local path.
  CommandLine& add_path(std::string_view flag, const std::string& value);
  /// Adds a value that may hold a password. The `placeholder` is shown in its place.
  CommandLine& add_secret(std::string_view flag, const std::string& value,
                          const std::string& placeholder);

  /// The report's `job`, `model` and `command`.
  [[nodiscard]] Json::Members members() const;
  /// The redactor hides the paths and secrets that were added.
  [[nodiscard]] const Redactor& redactor() const { return redactor_; }

 private:
  Redactor redactor_;
  std::string name_;
  std::string model_;
  std::string text_;
  std::string ending_;
};

}  // namespace burnish
