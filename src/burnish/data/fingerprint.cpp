#include "data/fingerprint.h"

#include "base/hash.h"
#include "data/token_set.h"

namespace burnish {

std::string fingerprint(const std::string& text) {
  Hash hash;
  hash.add(text);
  return hash.text();
}

std::string fingerprint(std::span<const Sample> rows) {
  Hash hash;
  for (const Sample& row : rows) {
    hash.add(std::as_bytes(std::span(row)));
    hash.add(std::as_bytes(std::span(row.labelled)));
    if (row.arrays) hash.add(row.arrays->pixels(0, row.arrays->pixel_shape()).bytes());
  }
  return hash.text();
}

}  // namespace burnish
