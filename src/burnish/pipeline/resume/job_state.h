#pragma once

#include <functional>

#include "io/checkpoint.h"

namespace burnish {

/// The format version of an unfinished job's files; see docs/formats.md.
inline constexpr int kJobStateVersion = 1;

using NamedTensors = std::map<std::string, Tensor>;
/// Lists of numbers, by the name of a layer or module.
using Figures = std::map<std::string, std::vector<double>>;

/// How far one rank of a job has come, and what it has measured. A job is a list of steps, each of
/// which writes one checkpoint in chunks. A chunk is a block, or a group of tensors.
struct JobState {
  int64_t steps = 0;   // The number of finished steps.
  int64_t chunks = 0;  // The finished chunks of the current step. Files call them "pieces".
  double share_done = 0;
  WrittenRangesByFile finished_files;  // The files of the last finished step.
  WrittenRangesByFile files;           // The files of the current step.

  Json outcome;  // The config and the job's result after the last finished step.
  std::vector<std::string> warnings;
  Figures rounding_errors;  // For each layer, the squared norms of its error and its weight.
  Figures pruning_errors;
  Figures expert_tokens;
  Figures sensitivities;  // For --fit, the loss of each scheme in each set of layers.
  Tensor sampled_rows;    // The samples that the model generated, for --dataset self.
  Figures measures;       // Other measurements, which are dropped when the step ends.
};

/// Writes a state file with any `cached` hidden states, and does not sync it.
/// `to_host` is given each tensor in turn, and must return it contiguous in main memory.
void write_job_state(const fs::path& path, const JobState& state, const NamedTensors& cached,
                     const std::function<Tensor(const Tensor&)>& to_host);

/// A file that `write_job_state` wrote.
class SavedJob {
 public:
  /// Verifies the file's checksum, and throws InputError if it is damaged.
  explicit SavedJob(const fs::path& path);

  [[nodiscard]] JobState state() const;
  /// Returns an undefined tensor if the file has none of that name.
  [[nodiscard]] Tensor cached(const std::string& name) const;

 private:
  TensorFileReader file_;
};

}  // namespace burnish
