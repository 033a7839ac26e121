#include "quant/formats/format.h"

#include <algorithm>

#include "base/error.h"

namespace burnish {

std::string Encoding::description() const {
  std::string text = fmt::format("{}: {}", format->name, weights.description());
  if (inputs) text += "; inputs " + inputs->description();
  if (outputs) text += "; outputs " + outputs->description();
  return text;
}

std::vector<LayerTensor> QuantizedLayer::tensors() const { return format().layout(*this); }

LayerTensor QuantizedLayer::tensor(TensorRole holds) const {
  const std::vector<LayerTensor> all = tensors();
  const auto found = std::ranges::find(all, holds, &LayerTensor::holds);
  BURNISH_ASSERT(found != all.end());
  return *found;
}

}  // namespace burnish
