#pragma once

#include "checkpoint/output_folder.h"
#include "checkpoint/side_files.h"
#include "jobs/job.h"
#include "recipe/survey.h"

namespace burnish {

/// The folder that a job writes, and the files of the source that go there unchanged.
class Output {
 public:
  /// Claims the folder. Throws Error if it cannot be used. A `recipe` replaces the source's.
  Output(Job& job, const Source& source, const fs::path& path, bool overwrite,
         std::string recipe = "");

  [[nodiscard]] OutputFolder& folder() { return folder_; }
  [[nodiscard]] bool overwrites() const { return overwrite_; }

  /// Throws MachineError unless the disk has room for the side files and so many bytes.
  void require_space(int64_t bytes) const { folder_.require_space(bytes + side_files_.bytes); }
  /// With the recipe.
  void copy_side_files(const fs::path& destination) const;
  /// A new folder on the same disk. It must be gone before the output is published.
  [[nodiscard]] fs::path scratch(const std::string& name) const;

 private:
  OutputFolder folder_;
  bool overwrite_;
  std::string recipe_;
  SideFiles side_files_;
};

}  // namespace burnish
