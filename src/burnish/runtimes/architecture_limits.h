#pragma once

#include "runtimes/runtime_view.h"

namespace burnish {

/// Returns the name under which the architecture facts list `encoding` with the `quant_method`
/// `method`. It is empty if no runtime was tested with such an encoding.
std::string_view storage_kind(const Encoding& encoding, std::string_view method);

/// Returns the reasons, from the recorded facts about the checkpoint's architecture, why `runtime`
/// may not load it. Anything that the facts do not cover is a limit too, with an unknown outcome.
std::vector<Limit> architecture_limits(const RuntimeView& view, RuntimeId runtime);

}  // namespace burnish
