#include "base/text.h"
#include "formats/format.h"

namespace burnish {

const Format& find_format(const Json& name) {
  std::vector<std::string> names;
  for (const Format* format : {&pack_quantized_format()}) {
    if (format->name == name.string()) return *format;
    names.emplace_back(format->name);
  }
  name.reject("a format that this version reads: " + list_of(names));
}

// Every scheme has an integer grid and leaves activations alone.
const Format& default_format(const Scheme& /*scheme*/) { return pack_quantized_format(); }

}  // namespace burnish
