#pragma once

#include "base/json.h"

namespace burnish {

/// The `config.json` that says what Mistral's `params.json` does, without a `dtype`. Throws
/// UnsupportedFormat for an entry that has no counterpart there, and InputError for a bad value.
Json config_from_mistral(const Json& params);

}  // namespace burnish
