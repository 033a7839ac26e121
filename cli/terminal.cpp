#include "terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/file.h"
#include "base/process.h"
#include "pipeline/report/report.h"

namespace burnish::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";
constexpr int kBarCells = 24;

bool stderr_is_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

int terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Formats a time as "4.2 s", "3 min 05 s" or "2 h 07 min".
std::string duration(double seconds) {
  if (seconds < 9.95) return fmt::format("{:.1f} s", seconds);
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

}  // namespace

void print_message(std::string_view prefix, std::string_view message) {
  std::string line(prefix);
  for (const char letter : message) {
    const auto code = static_cast<unsigned char>(letter);
    line += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  std::fputs((line + '\n').c_str(), stderr);
}

Runtime Terminal::runtime() {
  Runtime result = settings;
  result.on_log = std::bind_front(&Terminal::log, this);
  if (!quiet) result.on_progress = std::bind_front(&Terminal::progress, this);
  return result;
}

double Terminal::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Terminal::clear_bar() {
  if (bar_visible_) std::fputs(kEraseLine, stderr);
  bar_visible_ = false;
}

void Terminal::log(LogLevel level, std::string_view message) {
  if (level == LogLevel::kDetail && !verbose) return;
  if (level == LogLevel::kNote && quiet) return;
  clear_bar();
  print_message(level == LogLevel::kWarning ? "warning: " : "", message);
}

void Terminal::progress(double fraction, std::string_view activity) {
  const double now = seconds();
  const bool first = work_started_ < 0;
  if (first) work_started_ = now;
  static const bool kHasBar = stderr_is_terminal();
  const double waited = now - last_shown_;
  const bool due = kHasBar ? !bar_visible_ || waited >= 0.1
                           : waited >= 60 || (waited >= 2 && fraction >= last_fraction_ + 0.1);
  if (!first && !due) return;
  last_shown_ = now;
  last_fraction_ = fraction;

  std::string text = fmt::format("{:3}% {}", static_cast<int>(100 * fraction), activity);
  if (const double spent = now - work_started_; spent >= 1 && fraction > 0) {
    text += fmt::format(", {} left", duration(spent * (1 - fraction) / fraction));
  }
  if (kHasBar) {
    draw_bar(fraction, text);
  } else {
    print_message("", text);
  }
}

// A line that wraps cannot be redrawn, so a narrow terminal gets the text without the bar.
void Terminal::draw_bar(double fraction, const std::string& text) {
  const int room = terminal_width() - 1;
  std::string bar;
  if (room >= kBarCells + 3 + std::ssize(text)) {
    const auto filled = static_cast<size_t>(fraction * kBarCells);
    bar = fmt::format("[{:<{}}] ", std::string(filled, '='), kBarCells);
  }
  std::fputs((kEraseLine + bar + text.substr(0, room)).c_str(), stderr);
  bar_visible_ = true;
}

void Terminal::print(std::string_view text) {
  clear_bar();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail_on_path("write", "standard output", errno);
}

void Terminal::print_row(std::string_view label, const std::string& value) {
  print(fmt::format("{:<17}{}\n", label, value));
}

void Terminal::print_encodings(std::string_view label,
                               const std::map<std::string, int64_t>& encodings) {
  for (const auto& [description, count] : encodings)
    print_row(std::exchange(label, ""), count_of(count, "layer") + " as " + description);
}

void Terminal::print_runtimes(std::span<const RuntimeSupport> runtimes, const std::string& where) {
  for (const RuntimeSupport& support : runtimes) {
    print_row(support.name, fmt::format("{}{} (release {})", status_in_words(support.status),
                                        support.status == "unknown" ? "" : where, support.release));
    if (!support.reason.empty()) print_row("", printable(support.reason));
  }
}

void Terminal::print_usage() {
  print_row("Time", duration(seconds()));
  print_row("Peak memory", byte_size(peak_memory()));
}

void Terminal::print_json(Json::Members members) {
  members.emplace_back("seconds", seconds());
  members.emplace_back("peak_memory_bytes", peak_memory());
  print(Json::object(members).dump() + "\n");
}

void explain_interruptions() {
  const auto explain = [](int signal) {
    constexpr std::string_view kText = "\nInterrupted. Run the same command to resume.\n";
    static_cast<void>(::write(STDERR_FILENO, kText.data(), kText.size()) > 0);
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  };
  // A shell starts background jobs with SIGINT ignored, and they must keep ignoring it.
  if (std::signal(SIGINT, explain) == SIG_IGN) std::signal(SIGINT, SIG_IGN);
}

std::string printable(std::string text, size_t limit) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char letter) { return letter < ' '; }, '?');
  return text.size() > limit ? text.substr(0, limit) + "..." : text;
}

}  // namespace burnish::cli
