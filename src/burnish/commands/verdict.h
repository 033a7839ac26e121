#pragma once

// Rates a measured model against what is typical for its scheme. docs/report.md has the scale.

#include "model/layer_index.h"
#include "pipeline/calibration/scoring.h"

namespace burnish {

/// What was done to a model besides the quantization that its files show.
struct Changes {
  double sparsity = 0;  // The fraction of the linear layers' weights that was pruned.
  /// Training changes predictions on purpose, so the rise in held-out loss is judged, and not KL.
  bool trained = false;
  bool calibrated = false;
};

/// Sets the `verdict` and `verdict_text` of scores that have a reference. A model is ruined above
/// `max_kl` or, without that, above a limit that follows from its scheme.
void give_verdict(Scores& scores, const StoredWeights& weights, const Changes& changes,
                  std::optional<double> max_kl = std::nullopt);

/// Throws an Error of the kind kQuality, which says what to try, if the verdict is "ruined".
void require_usable(const Scores& scores, const Changes& changes, const std::string& output);

/// Throws InputError unless the value of --max-kl is usable.
void check_max_kl(std::optional<double> max_kl);
/// Throws InputError if --max-kl sets a limit and the job has no held-out samples to check it on.
void require_measurement(std::optional<double> max_kl, const Source& source,
                         bool has_held_out_samples);

}  // namespace burnish
