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

/// Keeps a job's state on disk, so that the same job can be resumed. All ranks make the same calls.
/// Outside `run_resumable`, the journal runs the work that it is given and saves nothing.
///
/// A job is deterministic, so a count of its chunks says exactly what has been done. The state
/// after a chunk is synced, and if possible written, while the next chunk runs. A state takes
/// effect when its file is renamed.
class Journal {
 public:
  Journal(Backend& backend, Ranks& ranks, Log& log) : backend_(backend), ranks_(ranks), log_(log) {}

  /// What a job needs in order to keep its state.
  struct ResumeOptions {
    const OutputFolder* output;  // Only the first rank has the folder.
    /// An object with everything that decides the result. Its keys appear in messages.
    Json identity;
    bool overwrites = false;
    bool saves_cache = true;  // Commits include the tensors of a Cache.
  };
  /// Runs `job` from the state in the output's work folder. Throws InputError if the state is
  /// another job's, unless it may be overwritten. A damaged state is reported and dropped.
  void run_resumable(const ResumeOptions& options, const std::function<void()>& job);

  [[nodiscard]] JobState& state() { return state_; }
  [[nodiscard]] bool resumed() const { return resumed_; }
  /// Whether an interrupted run got further in this step than this run has.
  [[nodiscard]] bool has_chunks_to_skip() const { return state_.chunks > passed_; }

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  /// The folder of a step's files. Steps count from 0.
  [[nodiscard]] fs::path folder_of(int64_t step) const;
  /// Returns the next step's folder, which is empty unless the state lists its files.
  fs::path begin_step();
  /// Records the writer's progress in each commit until the step ends. `flush` is called first, and
  /// must hand the writer any buffered data.
  void watch(CheckpointWriter& writer, std::function<void()> flush);
  /// Returns once the step would survive a power cut, and deletes the files of the one before.
  void end_step(const Json& outcome);

  /// The hidden states that each chunk hands to the next. They follow from the finished chunks, so
  /// saving them only makes resuming quicker. A chunk may replace its tensors but not write to
  /// them.
  struct Cache {
    std::function<NamedTensors()> list;
    /// Returns false if the saved job lacks the tensors, or has them in other batches.
    std::function<bool(const SavedJob& saved, int64_t chunks_done)> restore;
    /// Recomputes what a finished chunk handed on. Its changes to `state()` are dropped.
    std::function<void(int64_t chunk)> replay;
    bool outlives_last_chunk = false;  // The tensors are still needed after the last chunk.
  };
  /// Runs each of `count` chunks that no interrupted run finished, and calls `maybe_commit` after
  /// each.
  void for_each(int64_t count, const std::function<void(int64_t chunk)>& work,
                const Cache* cache = nullptr);
  /// Commits the state, unless commits would then take too much of the job's time.
  void maybe_commit(const Cache* cache = nullptr);
  /// The self-generated samples in the state. Saving new ones calls `maybe_commit`.
  SavedSamples saved_samples();
  /// Waits until the last commit no longer holds the cached tensors, so that dropping them frees
  /// memory.
  void wait_for_write();

 private:
  using Clock = std::chrono::steady_clock;

  void resume_or_clear_folder(const ResumeOptions& options) const;
  void load();
  void commit(NamedTensors cached);
  void wait_for_commit();
  void abandon(Error::Kind cause);
  [[nodiscard]] fs::path state_path(int64_t serial) const;

  Backend& backend_;
  Ranks& ranks_;
  Log& log_;
  fs::path folder_;  // It is empty outside `run_resumable`.
  bool saves_cache_ = true;
  bool resumed_ = false;
  JobState state_;
  std::optional<SavedJob> saved_;
  const CheckpointWriter* writer_ = nullptr;
  std::function<void()> flush_;
  int64_t passed_ = 0;  // The chunks of this step that have been run or skipped.
  int64_t serial_ = 0;  // The number of the last state file.
  std::shared_future<Clock::duration> writing_;  // It yields the time that the write took.
  std::future<void> syncing_;
  Clock::time_point started_;
  Clock::duration spent_{};
};

}  // namespace burnish
