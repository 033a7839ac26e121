#include "data/fingerprint.h"

#include "base/hash.h"
#include "model/image_arrays.h"

namespace burnish {

std::string fingerprint(const std::string& text) {
  Hash hash;
  hash.add(text);
  return hash.text();
}

std::string fingerprint(std::span<const Sample> samples) {
  Hash hash;
  for (const Sample& sample : samples) {
    hash.add(std::as_bytes(std::span(sample)));
    hash.add(std::as_bytes(std::span(sample.labelled)));
    if (sample.arrays) hash.add(sample.arrays->pixels(0, sample.arrays->pixel_shape()).bytes());
  }
  return hash.text();
}

}  // namespace burnish
