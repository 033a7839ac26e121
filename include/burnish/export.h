#pragma once

/// Marks the symbols that the shared library exports.
#define BURNISH_API __attribute__((visibility("default")))
