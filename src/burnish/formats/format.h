#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/safetensors.h"
#include "formats/scheme.h"

namespace burnish {

/// A quantized weight, as far as a config and a model's shapes describe it.
struct QuantizedLayer {
  std::string module;  // As the checkpoint spells it, such as "model.layers.0.mlp.up_proj".
  int64_t rows = 0;
  int64_t columns = 0;
  Scheme scheme;
};

/// A way of storing a quantized weight as tensors. Nothing else knows their names.
struct Format {
  std::string_view name;  // In `quantization_config`.

  /// The tensors that hold a layer whose scales are `scale_dtype`.
  std::vector<TensorInfo> (*layout)(const QuantizedLayer& layer, DType scale_dtype);

  /// Both use the order of `layout`. `load` throws InputError if the tensors' contents are wrong.
  std::vector<Tensor> (*store)(Backend& backend, const QuantizedLayer& layer,
                               const PackedWeight& weight);
  Weight (*load)(Backend& backend, const QuantizedLayer& layer, const std::vector<Tensor>& tensors);
};

const Format& pack_quantized_format();

/// The format that a config's `format` entry names. Throws InputError with the valid names.
const Format& find_format(const Json& name);

/// The format that compressed-tensors uses for a scheme when none is named.
const Format& default_format(const Scheme& scheme);

}  // namespace burnish
