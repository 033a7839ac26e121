#pragma once

// The start of a job's report: its kind, its model, and the command that repeats it into a folder
// named OUT.

#include "burnish/compress.h"
#include "burnish/convert.h"
#include "burnish/train.h"
#include "context/job.h"

namespace burnish {

/// A command for a POSIX shell. An option with no value is left out.
class CommandLine {
 public:
  CommandLine(const Job& job, const std::string& name, const std::string& model);

  CommandLine& add(std::string_view flag, const std::string& value);
  CommandLine& add(std::string_view flag, const std::vector<std::string>& values);
  CommandLine& add(std::string_view flag, std::optional<int64_t> value);
  CommandLine& add_if(bool set, std::string_view flag);

  /// `job`, `model` and `command`, followed by the `results`.
  [[nodiscard]] Json::Members with(Json::Members results) const;

 private:
  std::string name_;
  std::string model_;
  std::string text_;
  std::string ending_;
};

CommandLine command_of(const Job& job, const CompressOptions& options);
CommandLine command_of(const Job& job, const ConvertOptions& options);
CommandLine command_of(const Job& job, const TrainOptions& options);

}  // namespace burnish
