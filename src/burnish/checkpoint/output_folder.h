#pragma once

#include <optional>
#include <vector>

#include "base/file.h"
#include "base/json.h"

namespace burnish {

/// Lists the files that a job wrote, so that a later one can replace those and no others.
inline constexpr const char* kManifestFile = "burnish.json";
/// A subfolder with this prefix that holds this file is a checkpoint of training.
inline constexpr const char* kCheckpointPrefix = "checkpoint-";
inline constexpr const char* kTrainingStateFile = "burnish-training.safetensors";

/// A job's output, which appears complete or not at all.
///
/// Files are written to a hidden folder inside it, so the final moves never cross a file system,
/// even if the output is a mount point. `config.json` arrives last, and nothing loads without it.
/// An earlier output stays whole until those moves.
class OutputFolder {
 public:
  /// Creates and locks the folder. Throws InputError if another job has it, if it holds files that
  /// no job of ours wrote, or if it holds a finished output and `overwrite` is false.
  OutputFolder(const fs::path& path, bool overwrite);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  /// Unless published, removes what was staged and the folders that were made for it.
  ~OutputFolder();

  /// Throws InputError if writing to `output` would touch `source`.
  static void require_apart(const fs::path& output, const fs::path& source);

  [[nodiscard]] const fs::path& staging() const { return staging_; }

  /// Throws MachineError unless the disk has room for `bytes` more.
  void require_space(int64_t bytes) const;

  /// Moves the staged files into place and writes `config`. `settings` goes into the manifest.
  void publish(const Json& config, const Json& settings);

  /// The checkpoints of training, which outlast a job that fails.
  [[nodiscard]] std::vector<fs::path> checkpoints() const;
  /// Makes a staged folder the checkpoint `name`, in place of the `older` ones.
  fs::path keep_checkpoint(const fs::path& draft, const std::string& name,
                           const std::vector<fs::path>& older) const;
  void drop_checkpoints() const;

 private:
  /// Relative paths of the files that an earlier job left. Throws if there are others.
  [[nodiscard]] std::vector<fs::path> earlier_files() const;
  void remove_created() const;
  void discard(const fs::path& folder) const;

  fs::path path_;
  fs::path staging_;
  std::vector<fs::path> created_;  // Innermost first.
  std::optional<File> lock_;
};

}  // namespace burnish
