#include "formats/format.h"

#include <fmt/format.h>

namespace burnish {

std::string Encoding::description() const {
  std::string text = fmt::format("{}: {}", format->name, weights.description());
  if (!inputs) return text;
  return fmt::format("{}; inputs {}", text, inputs->description());
}

}  // namespace burnish
