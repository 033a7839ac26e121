#pragma once

// Reads and writes a quantized layer in slabs of consecutive rows, so that memory use need not grow
// with the size of the layer.

#include <functional>

#include "quant/formats/format.h"
#include "quant/weights/flaws.h"

namespace burnish {

/// Reads a stored layer's shape, and checks its tensors against its format. Throws InputError.
QuantizedLayer describe_layer(const TensorStore& store, std::string module, Encoding encoding);
/// This overload reports problems to `flaws`, and returns nothing if a flaw makes the layer
/// unreadable.
std::optional<QuantizedLayer> describe_layer(const TensorStore& store, std::string module,
                                             Encoding encoding, const Flaws& flaws);

/// A slab starts at a multiple of this many rows. In some formats, the whole layer is one slab.
int64_t slab_unit(const QuantizedLayer& layer);

/// Loads rows [begin, end) onto the backend's device.
Weight load_slab(Backend& backend, const TensorStore& store, const QuantizedLayer& layer,
                 int64_t begin, int64_t end);
/// Loads the whole layer and discards it. This serves as `Format::verify` where `load` detects
/// every problem.
void load_whole(Backend& backend, const TensorStore& store, const QuantizedLayer& layer);

/// Receives the part of a tensor that starts `offset` bytes into it.
using TensorSink = std::function<void(const std::string& name, int64_t offset, const Tensor& part)>;

/// Encodes the rows that start at `begin`, and writes them to `sink`. Returns the rows exactly as a
/// reader of the written bytes will see them.
Weight store_slab(Backend& backend, const QuantizedLayer& layer, int64_t begin,
                  const QuantizedWeight& rows, const TensorSink& sink);

}  // namespace burnish
