#include "formats/format.h"

#include <fmt/format.h>

namespace burnish {

std::string Encoding::description() const {
  std::string text = fmt::format("{}: {}", format->name, weights.description());
  if (inputs) text += "; inputs " + inputs->description();
  if (outputs) text += "; outputs " + outputs->description();
  return text;
}

}  // namespace burnish
