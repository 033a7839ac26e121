#pragma once

#include "base/json.h"

namespace burnish {

/// Translates Mistral's `params.json` into a Hugging Face `config.json`, without a `dtype`. Throws
/// UnsupportedFormat for an entry that has no counterpart, and InputError for an invalid value.
Json config_from_mistral(const Json& params);

}  // namespace burnish
