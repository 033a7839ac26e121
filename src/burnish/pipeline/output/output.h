#pragma once

#include "burnish/runtime_support.h"
#include "io/output_folder.h"
#include "io/side_files.h"
#include "model/layer_index.h"
#include "pipeline/job.h"
#include "pipeline/output/command_line.h"

namespace burnish {

/// The folder that a job writes, and the source's files that are copied there unchanged. All ranks
/// must see the folder.
class Output {
 public:
  /// Claims the folder, and throws Error if it cannot be used. A `recipe` replaces the source's.
  /// The job and the source must outlive this object.
  Output(Job& job, const Source& source, const fs::path& path, bool overwrite,
         const std::string& recipe = "");

  /// Throws InputError if writing the output could change or delete `model`, which the job reads.
  void protect(const Checkpoint& model) const;

  [[nodiscard]] bool overwrites() const { return overwrite_; }
  /// Only the first rank has the folder.
  [[nodiscard]] OutputFolder& folder() { return *folder_; }

  /// Throws MachineError unless the disk has room for the side files and `bytes`. The resume state
  /// includes hidden states if there is room for `cache_bytes` more, and the job runs on the CPU. A
  /// GPU recomputes them faster than a disk takes them.
  void require_space(int64_t bytes, int64_t cache_bytes = 0);

  /// Runs `work` from wherever an interrupted run stopped. `identity` holds everything that decides
  /// the result besides the source's config, the device and the ranks. Its keys appear in messages.
  void run_resumable(Json::Members identity, const std::function<void()>& work);
  /// Declares, before `run_resumable`, that the training checkpoints named `prefix` and a step
  /// number are this job's. Any others are deleted only if the output may be overwritten.
  void claim_checkpoints(const std::string& prefix) { checkpoint_prefixes_.push_back(prefix); }
  /// Inside `run_resumable`, moves the last step's files into place, with a report of the `command`
  /// and the `findings`. `settings` goes into the manifest. Returns whether each runtime loads the
  /// output.
  std::vector<RuntimeSupport> publish(const Source& written, const Json& settings,
                                      const CommandLine& command, const Json::Members& findings);

  // The next four methods write only on the first rank.

  /// Copies the side files, the job's recipe included.
  void copy_side_files(const fs::path& destination) const;
  /// Replaces the recipe inside `run_resumable`, for a job that chooses its recipe as it runs.
  void replace_recipe(const std::string& text) const;
  /// Returns whether the file replaces a side file.
  bool add_file(const std::string& name, const std::string& text) const;
  /// Makes a temporary folder on the output's disk. It must be gone before the output is published.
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
  bool saves_cache_ = true;
  SideFiles side_files_;
  std::vector<std::string> checkpoint_prefixes_;
};

/// The source's entry in a job's identity. With `read_first` it is a hash of the weights. Otherwise
/// it is the files' sizes and times, for a job so quick that a second read would slow it down.
Json::Members::value_type identity_of(Context& context, const Checkpoint& source, bool read_first);

}  // namespace burnish
