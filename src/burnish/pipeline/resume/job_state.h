#pragma once

#include <functional>

#include "io/checkpoint.h"

namespace burnish {

/// The version of all that an unfinished job keeps; see docs/formats.md.
inline constexpr int kJobStateVersion = 1;

using NamedTensors = std::map<std::string, Tensor>;
/// Some numbers for each of a model's parts.
using Figures = std::map<std::string, std::vector<double>>;

/// How far one rank of a job has come, and what it has learned on the way. A job is a series of
/// steps, each of which writes one checkpoint, piece by piece.
struct JobState {
  int64_t steps = 0;   // That are finished.
  int64_t pieces = 0;  // Of the next.
  double share_done = 0;
  FileTallies finished_files;  // Of the last step.
  FileTallies files;           // Of the next.

  Json outcome;  // Whatever the last step has to tell the others.
  std::vector<std::string> warnings;
  Figures rounding_errors;  // The sums of squares of each layer's change, and of its weights.
  Figures pruning_errors;
  Figures expert_tokens;
  Figures sensitivities;  // For --fit: what each scheme would cost each set of layers.
  Tensor sampled_rows;
  Figures measures;  // These last until the step ends.
};

/// Writes a state, with the tensors that its last piece hands to the next, and does not sync it.
/// `to_host` is given each tensor in turn, and must return it with no gaps.
void write_job_state(const fs::path& path, const JobState& state, const NamedTensors& carried,
                     const std::function<Tensor(const Tensor&)>& to_host);

/// Such a file.
class SavedJob {
 public:
  /// Reads it through. Throws InputError if it is damaged.
  explicit SavedJob(const fs::path& path);

  [[nodiscard]] JobState state() const;
  /// Undefined if there is none of that name.
  [[nodiscard]] Tensor carried(const std::string& name) const;

 private:
  SafetensorsReader file_;
};

}  // namespace burnish
