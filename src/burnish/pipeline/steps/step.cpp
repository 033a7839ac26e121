#include "pipeline/steps/step.h"

namespace burnish {

// The first release added no synthetic samples and kept no count of them. The activations of a step
// that it began come from the dataset's samples alone.
Samples StepContext::calibration_samples(bool with_synthetic) {
  if (samples.synthetic.empty() || !with_synthetic) return samples.given();
  JobState& state = job.journal.state();
  if (state.chunks == 0)
    state.measures["synthetic_rows"] = {static_cast<double>(samples.synthetic.size())};
  if (state.measures.contains("synthetic_rows")) return samples.calibration;
  job.log.note("The earlier run had no random tokens, so this one continues without them.");
  return samples.given();
}

}  // namespace burnish
