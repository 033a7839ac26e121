#pragma once

#include <chrono>
#include <map>
#include <span>

#include "base/json.h"
#include "base/text.h"
#include "burnish/runtime.h"
#include "burnish/runtime_support.h"

namespace burnish::cli {

enum ExitStatus { kDone = 0, kFound = 1, kBadInput = 2, kMachineFailed = 3, kUnsupported = 4 };

/// Writes results to standard output, and messages to standard error with one progress bar that
/// stays below them. If standard error is not a terminal, progress is an occasional plain line.
class Terminal {
 public:
  Terminal() = default;
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() { clear_bar(); }

  /// Returns `settings`, with callbacks that write to this terminal.
  Runtime runtime();
  void log(LogLevel level, std::string_view message);

  void print(std::string_view text);
  void print_row(std::string_view label, const std::string& value);
  void print_encodings(std::string_view label, const std::map<std::string, int64_t>& encodings);
  /// Prints each runtime's status, followed by `where` unless the status is unknown.
  void print_runtimes(std::span<const RuntimeSupport> runtimes, const std::string& where = "");
  /// Prints the time and the peak memory so far. `print_json` adds both to its members.
  void print_usage();
  void print_json(Json::Members members);

  /// The flags that every command takes set these four.
  Runtime settings;
  bool json = false;
  bool quiet = false;
  bool verbose = false;

  ExitStatus status = kDone;

 private:
  [[nodiscard]] double seconds() const;
  void progress(double fraction, std::string_view activity);
  void draw_bar(double fraction, const std::string& text);
  void clear_bar();

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double work_started_ = -1;  // In seconds. Downloading and tokenizing come before the work.
  double last_shown_ = 0;
  double last_fraction_ = 0;
  bool bar_visible_ = false;
};

/// Writes a line to standard error. Control characters, which a file may have supplied, are shown
/// as escapes so that they cannot drive the terminal.
void print_message(std::string_view prefix, std::string_view message);

/// Installs a handler with which Ctrl-C says how to resume before it ends the process.
void explain_interruptions();

/// Replaces control characters and truncates `text` to `limit` bytes. Names and values come from
/// files, and must not reach a terminal as control codes.
std::string printable(std::string text, size_t limit = SIZE_MAX);

}  // namespace burnish::cli
