#pragma once

#include <optional>
#include <vector>

#include "io/checkpoint_folders.h"
#include "io/user_files.h"

namespace burnish {

inline constexpr const char* kRecipeFile = "recipe.yaml";
/// The files of a job's report. Those of a source are not carried over.
inline constexpr const char* kReportFile = "burnish-report.json";
inline constexpr const char* kReportPage = "burnish-report.html";
inline constexpr const char* kCardFile = "burnish-card.md";

/// A job's output, which appears complete or not at all. Every model that Burnish writes, from the
/// command line or from Python, is written through this class.
///
/// Files are written to a hidden folder inside it, so the final moves never cross a file system,
/// even if the output is a mount point. `config.json` arrives last, and nothing loads without it.
/// An earlier output stays whole until those moves begin. UserFiles decides what may be replaced.
class OutputFolder {
 public:
  struct Options {
    bool overwrite = false;
    std::optional<fs::path> script_tokenizer;  // As UserFiles takes it.
  };
  /// Creates and locks the folder. `incoming` lists the side files that the job will write. Throws
  /// InputError if another job has the folder, if files of the user's are in the way, or if it
  /// holds a finished output that may not be overwritten. `log` must outlive this.
  OutputFolder(const fs::path& path, Checksums incoming, const Options& options, Log& log);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  /// Removes what was staged and, if there is no work left, the folders that were made for it.
  ~OutputFolder();

  /// Whether a job has begun to write that folder, and left it with no config.
  static bool is_unfinished(const fs::path& path);
  /// Throws InputError if `path` is a file, or holds a finished output that may not be overwritten.
  static void require_free(const fs::path& path, bool overwrite);
  /// Throws InputError if `output` is `source`.
  static void require_distinct(const fs::path& output, const fs::path& source);
  /// Throws InputError also if one of them lies inside the other.
  static void require_apart(const fs::path& output, const fs::path& source);

  [[nodiscard]] const fs::path& staging() const { return staging_; }

  /// A folder within that, whose contents outlast a job that fails or is killed.
  [[nodiscard]] fs::path work() const;
  /// Whether the job that left them had begun to publish.
  [[nodiscard]] bool was_publishing() const;
  /// Whether a job that has not yet begun to publish has left work there.
  [[nodiscard]] bool has_unfinished_work() const;

  /// The bytes that the disk has free, with those of that work and of any checkpoints.
  [[nodiscard]] int64_t room() const;
  /// Throws MachineError unless there is room for so many.
  void require_space(int64_t bytes) const;

  /// Whether the disk can give a file a second name. If not, `stage` takes room for copies.
  [[nodiscard]] bool has_links() const;
  /// Stages the files of a folder of work, which stay there too.
  void stage(const fs::path& folder) const;
  /// Moves the staged files into place and writes `config`. `manifest` has the job's settings and
  /// the checksums that are known already. The other files are read for theirs.
  void publish(const Json& config, Manifest manifest);

  /// The checkpoints of training, which outlast a job that fails.
  [[nodiscard]] const CheckpointFolders& checkpoints() const { return checkpoints_; }

 private:
  /// Leaves only the work.
  void clear_staging() const;
  void remove_if_empty() const;

  fs::path path_;
  fs::path staging_;
  Log& log_;
  UserFiles user_files_;
  CheckpointFolders checkpoints_;
  std::vector<fs::path> created_;  // Innermost first.
  std::optional<File> lock_;
};

}  // namespace burnish
