#pragma once

#include <vector>

#include "base/file.h"
#include "base/log.h"

namespace burnish {

/// A folder named by this prefix and a step, which holds this file, is a checkpoint of training.
inline constexpr const char* kCheckpointPrefix = "checkpoint-";
/// That prefix for the stages of a recipe, before the number of the stage.
inline constexpr const char* kStageCheckpointPrefix = "checkpoint-stage";
inline constexpr const char* kTrainingStateFile = "burnish-training.safetensors";

/// Where an output's checkpoints of training are. While a job runs they are inside its output. The
/// last one of a finished run moves to a folder beside that, so that an upload of the model does
/// not take it along.
class CheckpointFolders {
 public:
  /// `trash` is an unused path on the output's disk. `log` must outlive this.
  CheckpointFolders(fs::path output, fs::path trash, Log& log)
      : output_(std::move(output)), trash_(std::move(trash)), log_(log) {}

  /// The folder beside an output for the last checkpoint of its finished run.
  static fs::path beside(const fs::path& output);

  [[nodiscard]] std::vector<fs::path> inside() const;
  /// Normally there is one at most: the last checkpoint of a finished run.
  [[nodiscard]] std::vector<fs::path> outside() const;

  /// Makes a complete folder on the same disk the checkpoint `name`, in place of the `older` ones.
  fs::path keep(const fs::path& draft, const std::string& name,
                const std::vector<fs::path>& older) const;
  /// Makes a checkpoint the one outside the output, in place of any other, and returns its path.
  [[nodiscard]] fs::path move_out(const fs::path& checkpoint) const;
  /// Deletes a checkpoint, whole or not at all. One that the user has changed or added to is moved
  /// out under another name instead.
  void discard(const fs::path& checkpoint) const;

 private:
  [[nodiscard]] std::vector<fs::path> places_outside() const;
  [[nodiscard]] fs::path move_out_as(const fs::path& checkpoint, const std::string& name) const;

  fs::path output_;
  fs::path trash_;
  Log& log_;
};

/// Deletes a folder by way of `trash`, an unused path on its disk, so that a crash leaves no half
/// of it behind.
void remove_whole(const fs::path& folder, const fs::path& trash);

}  // namespace burnish
