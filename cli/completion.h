#pragma once

#include <CLI/App.hpp>

#include <string>
#include <vector>

namespace burnish::cli {

/// The first argument with which a shell asks for completions. The words typed so far follow it.
inline constexpr std::string_view kCompletionRequest = "__complete";

std::vector<std::string> shell_names();
/// Returns the script that sets up completion in `shell`, which must be one of `shell_names()`.
std::string_view completion_script(const std::string& shell);

/// Returns the commands, flags or values that complete the last of `words`. If the list is empty,
/// the shell offers file names.
std::vector<std::string> complete(const CLI::App& app, std::vector<std::string> words);

}  // namespace burnish::cli
