#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "burnish/runtime.h"

namespace burnish::cli {

enum class Verbosity { kQuiet, kNormal, kVerbose };

/// Writes messages to standard error, with one progress bar that stays below them. If standard
/// error is not a terminal, progress is an occasional plain line instead.
class Console {
 public:
  explicit Console(Verbosity verbosity);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { clear(); }

  void log(LogLevel level, std::string_view message);
  void progress(double fraction, std::string_view activity);
  /// Takes the bar off the screen, so that results can be printed.
  void clear();

  /// The time since the console was constructed.
  [[nodiscard]] double seconds() const;

 private:
  void draw(double fraction, const std::string& status);

  Verbosity verbosity_;
  bool is_terminal_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double work_started_ = -1;  // In seconds. Downloading and tokenizing come before the work.
  double last_shown_ = 0;
  double last_fraction_ = 0;
  bool bar_visible_ = false;
};

/// Formats a time as "4.2 s", "3 min 05 s" or "2 h 07 min".
std::string duration(double seconds);

/// Writes a line to standard error. Control characters, which a file may have supplied, are shown
/// as escapes so that they cannot drive the terminal.
void print_message(std::string_view prefix, std::string_view message);

/// Installs a handler with which Ctrl-C says how to resume before it ends the process.
void explain_interruptions();

/// Replaces control characters and truncates `text` to `limit` bytes. Names and values come from
/// files, and must not reach a terminal as control codes.
std::string printable(std::string text, size_t limit = SIZE_MAX);

}  // namespace burnish::cli
