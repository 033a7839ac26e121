#pragma once

#include "burnish/runtime_support.h"
#include "io/output_folder.h"
#include "io/side_files.h"
#include "model/layer_index.h"
#include "pipeline/job.h"
#include "pipeline/output/command_line.h"

namespace burnish {

/// The folder that a job writes, and the files of the source that go there unchanged. All the
/// ranks must see it.
class Output {
 public:
  /// Claims the folder. Throws Error if it cannot be used. A `recipe` replaces the source's.
  /// The job and the source must outlive this.
  Output(Job& job, const Source& source, const fs::path& path, bool overwrite,
         const std::string& recipe = "");

  /// Throws InputError if the job could change or delete that model, which it reads.
  void protect(const Checkpoint& model) const;

  [[nodiscard]] bool overwrites() const { return overwrite_; }
  /// For the first rank, which alone has it.
  [[nodiscard]] OutputFolder& folder() { return *folder_; }

  /// Throws MachineError unless the disk has room for the side files and so many bytes. Without
  /// `carried` ones more, it warns, and the journal does without hidden states.
  void require_space(int64_t bytes, int64_t carried = 0);

  /// Runs `work` from wherever an earlier run stopped. `identity` has all that decides the result
  /// besides the source's config, the device and the ranks, under names for messages.
  void keep(Json::Members identity, const std::function<void()>& work);
  /// Before that: the job's own checkpoints of training have this prefix, and then a step. Any
  /// others are another job's, and go only if the output may be overwritten.
  void claim_checkpoints(const std::string& prefix) { checkpoint_prefixes_.push_back(prefix); }
  /// Within that: moves the last step's files into place, with a report of the `command` and the
  /// `findings`. `settings` goes into the manifest. Returns what each runtime makes of the output.
  std::vector<RuntimeSupport> publish(const Source& written, const Json& settings,
                                      const CommandLine& command, const Json::Members& findings);

  // On the other ranks, these do nothing.

  /// With the job's recipe.
  void copy_side_files(const fs::path& destination) const;
  /// Within `keep`, for a job that only then knows it.
  void replace_recipe(const std::string& text) const;
  /// Returns whether it replaces a side file.
  bool add_file(const std::string& name, const std::string& text) const;
  /// A new folder on the same disk. It must be gone before the output is published.
  [[nodiscard]] fs::path scratch(const std::string& name) const;

 private:
  [[nodiscard]] std::vector<fs::path> foreign_checkpoints() const;
  void index_weights(const Checkpoint& written) const;

  Job& job_;
  const Source& source_;
  fs::path path_;
  std::optional<OutputFolder> folder_;
  fs::path staging_;
  bool overwrite_;
  bool carries_ = true;
  SideFiles side_files_;
  std::vector<std::string> checkpoint_prefixes_;
};

/// The source's part of an identity. A job that does not `read_first` is so quick that reading
/// twice would show, and goes by the files' sizes and times.
Json::Members::value_type identity_of(Job& job, const Checkpoint& source, bool read_first);

}  // namespace burnish
