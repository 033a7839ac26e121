#pragma once

#include <CLI/App.hpp>

#include <string>
#include <vector>

namespace burnish::cli {

/// The first argument with which a shell asks for completions. The words typed so far follow it.
inline constexpr std::string_view kCompletionRequest = "__complete";

std::vector<std::string> shell_names();
/// What makes one of those shells ask.
std::string_view completion_script(const std::string& shell);

/// The commands, flags or values that the last of `words` could become. With none, the shell offers
/// files.
std::vector<std::string> complete(const CLI::App& app, std::vector<std::string> words);

}  // namespace burnish::cli
