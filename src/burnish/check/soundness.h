#pragma once

// The rules of `burnish check` that read the weights, a slab at a time.

#include "check/findings.h"
#include "execution/context.h"
#include "model/layer_index.h"

namespace burnish {

/// By its type and name. Masks and other buffers may hold infinities on purpose.
bool must_be_finite(const TensorInfo& tensor);

/// Reads every tensor. With no source, as when the config is damaged, it finds only what is not
/// finite. The survey may be empty.
void scan_values(Context& context, const Checkpoint& checkpoint, const Source* source,
                 const LayerIndex& layer_index, Findings& findings);

/// Holds the zeros to what `sparsity_config` declares, if there is one.
void scan_sparsity(Context& context, const Source& source, const LayerIndex& layer_index,
                   Findings& findings);

/// Warns of the faults that a source would hand on to its output, as far as they are quick to find.
void warn_of_inherited_faults(Context& context, const Source& source);

/// Holds a job's own output to the same rules, but reads only its floats and scales. Throws
/// InputError if one of those is unusable. Any other fault is one that the source or the recipe
/// had, and gets a warning. The ranks divide the work.
void require_sound(Context& context, const Source& written);

}  // namespace burnish
