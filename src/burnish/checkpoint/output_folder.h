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

/// The files of a job's report. Those of a source are not carried over.
inline constexpr const char* kReportFile = "burnish-report.json";
inline constexpr const char* kReportPage = "burnish-report.html";
inline constexpr const char* kCardFile = "burnish-card.md";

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
  /// Removes what was staged and, if there is no work left, the folders that were made for it.
  ~OutputFolder();

  /// Whether a job has begun to write that folder, and left it with no config.
  static bool is_unfinished(const fs::path& path);
  /// Throws InputError if writing to `output` would touch `source`.
  static void require_apart(const fs::path& output, const fs::path& source);

  [[nodiscard]] const fs::path& staging() const { return staging_; }

  /// A folder within that, whose contents outlast a job that fails or is killed.
  [[nodiscard]] fs::path work() const;
  /// Whether the job that left them had begun to publish.
  [[nodiscard]] bool was_publishing() const;

  /// The bytes that the disk has free, with those of that work and of any checkpoints.
  [[nodiscard]] int64_t room() const;
  /// Throws MachineError unless there is room for so many.
  void require_space(int64_t bytes) const;

  /// Whether the disk can give a file a second name. If not, `stage` takes room for copies.
  [[nodiscard]] bool has_links() const;
  /// Stages the files of a folder of work, which stay there too.
  void stage(const fs::path& folder) const;
  /// Moves the staged files into place and writes `config`. `settings` goes into the manifest.
  void publish(const Json& config, const Json& settings);

  /// The checkpoints of training, which outlast a job that fails.
  [[nodiscard]] std::vector<fs::path> checkpoints() const;
  /// Makes a staged folder the checkpoint `name`, in place of the `older` ones.
  fs::path keep_checkpoint(const fs::path& draft, const std::string& name,
                           const std::vector<fs::path>& older) const;
  void drop_checkpoints() const;
  /// Deletes one of those, or the work, whole or not at all.
  void discard(const fs::path& folder) const;

 private:
  /// Relative paths of the files that an earlier job left. Throws if there are others.
  [[nodiscard]] std::vector<fs::path> earlier_files() const;
  /// Leaves only the work.
  void clear_staging() const;
  void remove_if_empty() const;

  fs::path path_;
  fs::path staging_;
  std::vector<fs::path> created_;  // Innermost first.
  std::optional<File> lock_;
};

}  // namespace burnish
