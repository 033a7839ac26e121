#pragma once

#include <optional>
#include <vector>

#include "io/checkpoint_folders.h"
#include "io/user_files.h"

namespace burnish {

inline constexpr const char* kRecipeFile = "recipe.yaml";
/// The files of a job's report. They are never copied from the source model.
inline constexpr const char* kReportFile = "burnish-report.json";
inline constexpr const char* kReportPage = "burnish-report.html";
inline constexpr const char* kCardFile = "burnish-card.md";

/// A job's output folder, which appears complete or not at all. Every model that Burnish writes,
/// from the command line or from Python, is written through this class.
///
/// Files are staged in a hidden folder inside the output, so the final renames never cross a file
/// system, even if the output is a mount point. `config.json` is moved last, and nothing loads
/// without it. An earlier output stays intact until the renames begin. UserFiles decides what may
/// be replaced.
class OutputFolder {
 public:
  struct Options {
    bool overwrite = false;
    std::optional<fs::path> script_tokenizer;  // See the constructor of UserFiles.
  };
  /// Creates and locks the folder. `incoming` lists the side files that the job will write. Throws
  /// InputError if another job holds the lock, if the user's files are in the way, or if the folder
  /// holds a finished output that may not be overwritten. `log` must outlive this object.
  OutputFolder(const fs::path& path, Checksums incoming, const Options& options, Log& log);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  /// Removes the staged files. If there is no work to resume, it also removes the empty folders
  /// that the constructor created.
  ~OutputFolder();

  /// Whether a job has started writing to `path` but has not published a config.
  static bool is_unfinished(const fs::path& path);
  /// Throws InputError if `path` is a file, or holds a finished output that may not be overwritten.
  static void require_free(const fs::path& path, bool overwrite);
  /// Throws InputError if `output` and `source` are the same folder.
  static void require_distinct(const fs::path& output, const fs::path& source);
  /// Throws InputError if the two folders are the same, or if either is inside the other.
  static void require_apart(const fs::path& output, const fs::path& source);

  [[nodiscard]] const fs::path& staging() const { return staging_; }

  /// The work folder, inside `staging()`. Its contents survive a job that fails or is killed.
  [[nodiscard]] fs::path work() const;
  /// Whether the job that left the work folder had started to publish.
  [[nodiscard]] bool was_publishing() const;
  /// Whether an interrupted job left files in the work folder before it started to publish.
  [[nodiscard]] bool has_unfinished_work() const;

  /// Returns the free bytes on the disk, plus the bytes of the work folder and of any training
  /// checkpoints.
  [[nodiscard]] int64_t room() const;
  /// Throws MachineError if `room()` is less than `bytes`.
  void require_space(int64_t bytes) const;

  /// Whether the file system supports hard links. If it does not, `stage` needs space for copies.
  [[nodiscard]] bool supports_hard_links() const;
  /// Hard-links or copies the files of `folder` into the staging folder. The originals stay.
  void stage(const fs::path& folder) const;
  /// Moves the staged files into place and writes `config`. `manifest` has the job's settings and
  /// the checksums that are already known. The other checksums are computed by reading the files.
  void publish(const Json& config, Manifest manifest);

  /// The training checkpoints, which survive a job that fails.
  [[nodiscard]] const CheckpointFolders& checkpoints() const { return checkpoints_; }

 private:
  /// Empties the staging folder, except for the work folder.
  void clear_staging() const;
  void remove_if_empty() const;

  fs::path path_;
  fs::path staging_;
  Log& log_;
  UserFiles user_files_;
  CheckpointFolders checkpoints_;
  std::vector<fs::path> created_;  // The folders that the constructor created, innermost first.
  std::optional<File> lock_;
};

}  // namespace burnish
