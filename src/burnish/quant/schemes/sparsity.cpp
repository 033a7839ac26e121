#include "quant/schemes/sparsity.h"

#include <fmt/format.h>

#include <cstdio>

#include "base/text.h"

namespace burnish {

// The tolerance keeps a product such as 0.7 * 10 from being rounded up to 8.
int64_t Sparsity::kept_of(int64_t count) const {
  return count - static_cast<int64_t>(std::ceil(share * static_cast<double>(count) - 1e-6));
}

std::string Sparsity::description() const {
  if (structure.group == 0) return fmt::format("{:.4g}%", 100 * share);
  return fmt::format("{}:{}", structure.removed, structure.group);
}

Structure read_structure(const Json& entry) {
  const std::string text = entry.is_string() ? lower_case(entry.string()) : "";
  if (text == "0:0" || text == "unstructured") return {};
  Structure structure;
  int length = 0;
  std::sscanf(text.c_str(), " %4d : %4d %n", &structure.removed, &structure.group, &length);
  if (length == 0 || length < std::ssize(text) || structure.removed < 1 ||
      structure.removed >= structure.group) {
    entry.reject(
        "\"unstructured\", or a pattern such as \"2:4\" that removes N of each M, with N below M");
  }
  return structure;
}

}  // namespace burnish
