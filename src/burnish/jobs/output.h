#pragma once

#include "checkpoint/output_folder.h"
#include "checkpoint/side_files.h"
#include "jobs/job.h"
#include "recipe/plan.h"

namespace burnish {

/// The checkpoint that a plan writes, apart from its quantized layers. Call the steps in order.
class Output {
 public:
  /// Claims the folder. Throws Error if it cannot be used, or its disk has no room.
  Output(Job& job, const Source& source, const Plan& plan, const fs::path& path, bool overwrite);

  /// Of all the steps.
  [[nodiscard]] double cost() const;

  /// Writes the side files and all that is dense. The quantized layers go to the result.
  TensorSink begin();
  /// Opens the files as anyone's would be opened, by their config, and reads them through.
  Source read_back();
  /// Makes them a model. `settings` goes into the manifest.
  void publish(const Json& settings);

 private:
  Job& job_;
  const Source& source_;
  const Plan& plan_;
  OutputFolder folder_;
  SideFiles side_files_;
  std::optional<CheckpointWriter> writer_;
};

int64_t bytes_of(const std::vector<TensorInfo>& tensors);

/// Throws InputError for the first NaN or infinity among a checkpoint's weights, biases and scales.
void check_values(Job& job, const Checkpoint& checkpoint);
double checking_cost(const std::vector<TensorInfo>& tensors);

}  // namespace burnish
