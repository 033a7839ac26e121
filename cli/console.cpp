#include "console.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>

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

}  // namespace

std::string duration(double seconds) {
  if (seconds < 9.95) return fmt::format("{:.1f} s", seconds);
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

void print_message(std::string_view prefix, std::string_view message) {
  std::string line(prefix);
  for (const char letter : message) {
    const auto code = static_cast<unsigned char>(letter);
    line += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  std::fputs((line + '\n').c_str(), stderr);
}

Console::Console(Verbosity verbosity) : verbosity_(verbosity), is_terminal_(stderr_is_terminal()) {}

double Console::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Console::clear() {
  if (bar_visible_) std::fputs(kEraseLine, stderr);
  bar_visible_ = false;
}

void Console::log(LogLevel level, std::string_view message) {
  if (level == LogLevel::kDetail && verbosity_ != Verbosity::kVerbose) return;
  if (level == LogLevel::kNote && verbosity_ == Verbosity::kQuiet) return;
  clear();
  print_message(level == LogLevel::kWarning ? "warning: " : "", message);
}

void Console::progress(double fraction, std::string_view activity) {
  const double now = seconds();
  const bool first = work_started_ < 0;
  if (first) work_started_ = now;
  const double waited = now - last_shown_;
  const bool due = is_terminal_ ? !bar_visible_ || waited >= 0.1
                                : waited >= 60 || (waited >= 2 && fraction >= last_fraction_ + 0.1);
  if (!first && !due) return;
  last_shown_ = now;
  last_fraction_ = fraction;

  std::string status = fmt::format("{:3}% {}", static_cast<int>(100 * fraction), activity);
  if (const double spent = now - work_started_; spent >= 1 && fraction > 0) {
    status += fmt::format(", {} left", duration(spent * (1 - fraction) / fraction));
  }
  if (is_terminal_) {
    draw(fraction, status);
  } else {
    print_message("", status);
  }
}

// A line that wraps cannot be redrawn, so a narrow terminal gets the status without the bar.
void Console::draw(double fraction, const std::string& status) {
  const int room = terminal_width() - 1;
  std::string bar;
  if (room >= kBarCells + 3 + std::ssize(status)) {
    const auto filled = static_cast<size_t>(fraction * kBarCells);
    bar = fmt::format("[{:<{}}] ", std::string(filled, '='), kBarCells);
  }
  std::fputs((kEraseLine + bar + status.substr(0, room)).c_str(), stderr);
  bar_visible_ = true;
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
