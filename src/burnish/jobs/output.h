#pragma once

#include "checkpoint/output_folder.h"
#include "checkpoint/side_files.h"
#include "jobs/job.h"
#include "recipe/survey.h"

namespace burnish {

/// The folder that a job writes, and the files of the source that go there unchanged. All the
/// ranks must see it.
class Output {
 public:
  /// Claims the folder. Throws Error if it cannot be used. A `recipe` replaces the source's.
  Output(Job& job, const Source& source, const fs::path& path, bool overwrite,
         std::string recipe = "");

  [[nodiscard]] bool overwrites() const { return overwrite_; }
  [[nodiscard]] const fs::path& staging() const { return staging_; }
  /// For the first rank, which alone has it.
  [[nodiscard]] OutputFolder& folder() { return *folder_; }

  // On the other ranks, these do nothing.

  /// Throws MachineError unless the disk has room for the side files and so many bytes.
  void require_space(int64_t bytes) const;
  /// With the recipe.
  void copy_side_files(const fs::path& destination) const;
  /// A new folder on the same disk. It must be gone before the output is published.
  [[nodiscard]] fs::path scratch(const std::string& name) const;

  /// Once every rank has got this far.
  void publish(const Json& config, const Json& settings);

 private:
  Ranks& ranks_;
  std::optional<OutputFolder> folder_;
  fs::path staging_;
  bool overwrite_;
  std::string recipe_;
  SideFiles side_files_;
};

}  // namespace burnish
