#pragma once

// A quantized layer to and from its tensors, a slab of rows at a time, so that memory need not
// follow the size of a layer.

#include <functional>

#include "quant/formats/format.h"
#include "quant/weights/flaws.h"

namespace burnish {

/// Measures a stored layer and holds its tensors to its format. Throws InputError.
QuantizedLayer describe_layer(const TensorStore& store, std::string module, Encoding encoding);
/// The same for a reader that may go on. Nothing if the layer has a flaw.
std::optional<QuantizedLayer> describe_layer(const TensorStore& store, std::string module,
                                             Encoding encoding, const Flaws& flaws);

/// A slab starts at a multiple of this many rows. It is all of them in some formats.
int64_t slab_unit(const QuantizedLayer& layer);

/// Rows [begin, end).
Weight load_slab(Backend& backend, const TensorStore& store, const QuantizedLayer& layer,
                 int64_t begin, int64_t end);
/// The `verify` of a format whose `load` finds all that can be wrong.
void load_whole(Backend& backend, const TensorStore& store, const QuantizedLayer& layer);

/// Receives a part of a tensor, which belongs so many bytes into it.
using TensorSink = std::function<void(const std::string& name, int64_t offset, const Tensor& part)>;

/// Hands `sink` what holds the rows from `begin` on, and returns those rows as a reader of the
/// very same bytes will see them.
Weight store_slab(Backend& backend, const QuantizedLayer& layer, int64_t begin,
                  const QuantizedWeight& rows, const TensorSink& sink);

}  // namespace burnish
