#pragma once

#include "base/error.h"
#include "base/json.h"

namespace burnish {

/// Reports a method, layout or option that this version does not read. The checkpoint may well be
/// valid, so neither this error's message nor a finding of `check` may call it damaged.
struct UnsupportedFormat : InputError {
  using InputError::InputError;
};

/// The advice that ends an error about quantized weights that cannot be read.
inline constexpr const char* kUseUnquantized =
    "Use the unquantized model that it was made from, or dequantize it with the tool that wrote "
    "it.";

/// Throws UnsupportedFormat for a config entry. `supported` describes the values that Burnish
/// reads.
[[noreturn]] inline void reject_unsupported(const Json& entry, std::string_view supported) {
  throw UnsupportedFormat("{} is {:.80}, which is unsupported by this version. Burnish reads {}.",
                          entry.place(), entry.is_null() ? "missing" : entry.dump(), supported);
}

}  // namespace burnish
