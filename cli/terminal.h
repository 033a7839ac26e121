#pragma once

#include <cerrno>
#include <cstdio>
#include <map>
#include <span>
#include <utility>

#include "base/file.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "burnish/runtime_support.h"
#include "commands.h"
#include "pipeline/report/report.h"

namespace burnish::cli {

/// A console, and a Runtime whose callbacks write to it.
struct Terminal {
  explicit Terminal(const CommonFlags& flags)
      : console(flags.quiet ? Verbosity::kQuiet
                            : (flags.verbose ? Verbosity::kVerbose : Verbosity::kNormal)),
        runtime(flags.runtime) {
    runtime.on_log = [this](LogLevel level, std::string_view text) { console.log(level, text); };
    if (flags.quiet) return;
    runtime.on_progress = [this](double fraction, std::string_view activity) {
      console.progress(fraction, activity);
    };
  }

  void print(std::string_view text) {
    console.clear();
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() ||
        std::fflush(stdout) != 0) {
      fail_on_path("write", "standard output", errno);
    }
  }

  void print_row(std::string_view label, const std::string& value) {
    print(fmt::format("{:<17}{}\n", label, value));
  }

  void print_encodings(std::string_view label, const std::map<std::string, int64_t>& encodings) {
    for (const auto& [description, count] : encodings) {
      print_row(std::exchange(label, ""),
                fmt::format("{} as {}", count_of(count, "layer"), description));
    }
  }

  /// Prints each runtime's status, followed by `where` unless the status is unknown.
  void print_runtimes(std::span<const RuntimeSupport> runtimes, const std::string& where = "") {
    for (const auto& [name, release, status, reason] : runtimes) {
      print_row(name, fmt::format("{}{} (release {})", status_in_words(status),
                                  status == "unknown" ? "" : where, release));
      if (!reason.empty()) print_row("", printable(reason));
    }
  }

  void print_json(Json::Members members) {
    members.emplace_back("seconds", console.seconds());
    members.emplace_back("peak_memory_bytes", peak_memory());
    print(Json::object(members).dump() + "\n");
  }

  void print_usage() {
    print_row("Time", duration(console.seconds()));
    print_row("Peak memory", byte_size(peak_memory()));
  }

  Console console;
  Runtime runtime;
};

}  // namespace burnish::cli
