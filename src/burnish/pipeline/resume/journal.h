#pragma once

#include <chrono>
#include <future>

#include "backend/backend.h"
#include "base/log.h"
#include "data/self_sampling.h"
#include "execution/ranks.h"
#include "io/output_folder.h"
#include "pipeline/resume/job_state.h"

namespace burnish {

/// Keeps a job's state on disk, so that the same job can go on from there. All the ranks make the
/// same calls. Outside `keep`, it only runs what it is given.
///
/// A job is deterministic, so a count of its pieces says exactly what has been done. The state
/// after a piece is synced, and if possible written, while the next one runs. It counts from when
/// it has been renamed.
class Journal {
 public:
  Journal(Backend& backend, Ranks& ranks, Log& log) : backend_(backend), ranks_(ranks), log_(log) {}

  /// What a job needs in order to keep its state.
  struct Claim {
    const OutputFolder* output;  // Only the first rank has it.
    /// An object with all that decides the result, under names for messages.
    Json identity;
    bool overwrites = false;
    bool carries = true;  // The disk has room for what pieces hand on.
  };
  /// Runs `job` from the state in the output's folder of work. Throws InputError if that is another
  /// job's, unless it may be overwritten. A damaged state is reported and dropped.
  void keep(const Claim& claim, const std::function<void()>& job);

  [[nodiscard]] JobState& state() { return state_; }
  [[nodiscard]] bool resumed() const { return resumed_; }
  /// Whether an earlier run got further in this step than this one has.
  [[nodiscard]] bool catches_up() const { return state_.pieces > passed_; }

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  /// Of that step, counted from 0.
  [[nodiscard]] fs::path folder_of(int64_t step) const;
  /// Returns the next step's folder, which is empty unless the state lists its files.
  fs::path begin_step();
  /// That step's files are this one's until it ends. `flush` hands it any rows that are held back.
  void watch(CheckpointWriter& writer, std::function<void()> flush);
  /// Returns once the step would survive a power cut, and deletes the files of the one before.
  void end_step(const Json& outcome);

  /// What each of some pieces hands to the next, which may replace a tensor but not write to it.
  struct Carried {
    std::function<NamedTensors()> list;
    std::function<void(const SavedJob& saved, int64_t pieces_done)> restore;
    bool outlasts = false;  // Whether the last piece hands it on too.
  };
  /// Does those of so many pieces that no earlier run finished, and offers to commit each.
  void for_each(int64_t count, const std::function<void(int64_t piece)>& work,
                const Carried* carried = nullptr);
  /// Commits the state, unless that would take more than its share of the job's time.
  void offer(const Carried* carried = nullptr);
  /// The samples in the state. Saving new ones offers to commit it.
  SavedSamples saved_samples();
  /// Returns once the last commit no longer holds what was carried, so that dropping it makes room.
  void let_go();

 private:
  using Clock = std::chrono::steady_clock;

  void take_over(const Claim& claim) const;
  void load();
  void commit(NamedTensors carried);
  void settle();
  void abandon(Error::Kind cause);
  [[nodiscard]] fs::path state_path(int64_t serial) const;

  Backend& backend_;
  Ranks& ranks_;
  Log& log_;
  fs::path folder_;  // Empty outside `keep`.
  bool carries_ = true;
  bool resumed_ = false;
  JobState state_;
  std::optional<SavedJob> saved_;
  const CheckpointWriter* writer_ = nullptr;
  std::function<void()> flush_;
  int64_t passed_ = 0;  // The pieces of this step that have been done or skipped.
  int64_t serial_ = 0;  // Of the last state.
  std::shared_future<Clock::duration> writing_;  // With the time that it takes.
  std::future<void> landing_;
  Clock::time_point started_;
  Clock::duration spent_{};
};

}  // namespace burnish
