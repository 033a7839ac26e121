#pragma once

#include <CLI/App.hpp>

#include <string>
#include <vector>

namespace burnish::cli {

/// The first argument with which a shell asks for completions. The words typed so far follow it.
inline constexpr std::string_view kCompletionRequest = "__complete";

/// Adds the command `completion`, which prints the script that sets up completion in a shell.
void add_completion(CLI::App& app);

std::vector<std::string> command_names(const CLI::App& app);

/// Returns the commands, flags or values that complete the last of `words`. If the list is empty,
/// the shell offers file names.
std::vector<std::string> complete(const CLI::App& app, std::vector<std::string> words);

}  // namespace burnish::cli
