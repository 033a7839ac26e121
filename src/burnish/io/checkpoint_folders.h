#pragma once

#include <vector>

#include "base/file.h"
#include "base/log.h"

namespace burnish {

/// A training checkpoint is a folder that is named with this prefix and a step number, and that
/// contains kTrainingStateFile.
inline constexpr const char* kCheckpointPrefix = "checkpoint-";
/// The prefix for a recipe with stages. The stage number follows it.
inline constexpr const char* kStageCheckpointPrefix = "checkpoint-stage";
inline constexpr const char* kTrainingStateFile = "burnish-training.safetensors";

/// Manages the training checkpoints of an output. While a job runs, they are inside the output
/// folder. When the run finishes, the last one moves to a sibling folder, so that it is not
/// uploaded with the model.
class CheckpointFolders {
 public:
  /// `trash` is an unused path on the output's disk. `log` must outlive this.
  CheckpointFolders(fs::path output, fs::path trash, Log& log)
      : output_(std::move(output)), trash_(std::move(trash)), log_(log) {}

  /// Returns the sibling folder of `output` that keeps the last checkpoint of a finished run.
  static fs::path beside(const fs::path& output);

  [[nodiscard]] std::vector<fs::path> inside() const;
  /// Returns the checkpoints that were moved out of the output. Normally there is at most one, the
  /// last checkpoint of a finished run.
  [[nodiscard]] std::vector<fs::path> outside() const;

  /// Renames the complete folder `draft`, which must be on the output's disk, to the checkpoint
  /// `name`, and discards the `older` checkpoints. Returns the new path.
  fs::path keep(const fs::path& draft, const std::string& name,
                const std::vector<fs::path>& older) const;
  /// Moves a checkpoint out of the output, discards any that was moved out earlier, and returns the
  /// new path.
  [[nodiscard]] fs::path move_out(const fs::path& checkpoint) const;
  /// Deletes a checkpoint atomically. If the user has changed it or added files to it, it is moved
  /// out under another name instead.
  void discard(const fs::path& checkpoint) const;

 private:
  [[nodiscard]] std::vector<fs::path> places_outside() const;
  [[nodiscard]] fs::path move_out_as(const fs::path& checkpoint, const std::string& name) const;

  fs::path output_;
  fs::path trash_;
  Log& log_;
};

/// Renames a folder to `trash`, an unused path on the same disk, and then deletes it. A crash
/// therefore never leaves a half-deleted folder under the original name.
void remove_whole(const fs::path& folder, const fs::path& trash);

}  // namespace burnish
