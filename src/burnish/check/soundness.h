#pragma once

// The rules of `burnish check` that read the weights, one slab at a time.

#include "check/findings.h"
#include "execution/context.h"
#include "model/layer_index.h"

namespace burnish {

/// Decides from a tensor's dtype and name whether it must be finite. Masks and other buffers may
/// hold infinities on purpose.
bool must_be_finite(const TensorInfo& tensor);

/// Reads and checks every tensor. If `source` is null, as when the config is damaged, it finds only
/// non-finite values. `layer_index` may be empty.
void scan_values(Context& context, const Checkpoint& checkpoint, const Source* source,
                 const LayerIndex& layer_index, Findings& findings);

/// Checks the zeros in the weights against `sparsity_config`, if the config has one.
void scan_sparsity(Context& context, const Source& source, const LayerIndex& layer_index,
                   Findings& findings);

/// Warns of the faults that an output would inherit from `source`, if they are quick to find.
void warn_of_inherited_faults(Context& context, const Source& source);

/// Checks a job's own output by the same rules, but reads only its floating-point tensors and
/// scales. Throws InputError if one of them is unusable. Any other fault comes from the source or
/// the recipe, and gets a warning. The ranks share the work.
void require_sound(Context& context, const Source& written);

}  // namespace burnish
