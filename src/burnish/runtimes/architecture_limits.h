#pragma once

#include "runtimes/runtime_view.h"

namespace burnish {

/// The kind of storage, in the facts about architectures, that stands for an encoding in a dialect.
/// It is empty if no runtime was asked about such a one.
std::string_view storage_kind(const Encoding& encoding, std::string_view method);

/// What the facts about a checkpoint's architecture say against a runtime's loading it. Whatever
/// they do not cover is a limit too, with an unknown outcome.
std::vector<Limit> architecture_limits(const RuntimeView& view, RuntimeId runtime);

}  // namespace burnish
