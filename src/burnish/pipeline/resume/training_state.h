#pragma once

#include "pipeline/output/output.h"
#include "training/trainer.h"

namespace burnish {

/// Opens the checkpoints of a training run in its output's CheckpointFolders. Each is a model in
/// F32 with the optimizer's state beside it, and only the latest is kept. Throws InputError if that
/// one is another run's, unless the output may be overwritten. The context, the output and the run
/// must outlive the result.
std::unique_ptr<TrainingCheckpoints> open_checkpoints(Context& context, Output& output,
                                                      const TrainingRun& training_run,
                                                      std::span<const Sample> samples);

}  // namespace burnish
