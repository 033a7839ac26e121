#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "burnish/runtime.h"

namespace burnish {

/// Sends a job's messages and its progress to the caller's callbacks. Not thread-safe.
class Log {
 public:
  Log() = default;
  explicit Log(Runtime runtime) : runtime_(std::move(runtime)) {}

  template <typename... Args>
  void detail(fmt::format_string<Args...> format, Args&&... args) {
    add(LogLevel::kDetail, fmt::format(format, std::forward<Args>(args)...));
  }
  template <typename... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) {
    add(LogLevel::kNote, fmt::format(format, std::forward<Args>(args)...));
  }
  /// Warnings are also kept for the job's result. A repeated warning is dropped.
  template <typename... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) {
    add(LogLevel::kWarning, fmt::format(format, std::forward<Args>(args)...));
  }
  void add(LogLevel level, const std::string& message) {
    if (level == LogLevel::kWarning) {
      if (!seen_warnings_.insert(message).second) return;
      warnings_.push_back(message);
    }
    if (runtime_.on_log) runtime_.on_log(level, message);
  }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  [[nodiscard]] bool shows_progress() const { return runtime_.on_progress != nullptr; }

  /// Adds to the total expected work, in the units of `model/cost.h`. Call it before the first
  /// `advance`.
  void expect(double work) { expected_ += work; }

  /// Multiplies later calls of `advance` by `ranks`, the number of ranks that work in parallel.
  void set_parallel_ranks(int ranks) { ranks_ = ranks; }

  void begin(std::string activity) {
    activity_ = std::move(activity);
    advance(0);
  }

  void advance(double work) {
    done_ += ranks_ * work;
    if (runtime_.on_progress && expected_ > skipped_) {
      shown_ = std::clamp(done_ / (expected_ - skipped_), shown_, 1.0);
      runtime_.on_progress(shown_, activity_);
    }
  }

  /// Returns the fraction of the whole job that is done, counting the runs before a resume.
  [[nodiscard]] double share_done() const {
    return expected_ > 0 ? std::min((done_ + skipped_) / expected_, 1.0) : 0;
  }
  /// Records that an interrupted run completed this fraction. Progress then counts only the rest.
  void skip_to(double share) { skipped_ = std::max(share * expected_ - done_, 0.0); }
  /// Records that `work` units of the interrupted run's work have to be done again.
  void repeat(double work) { skipped_ = std::max(skipped_ - work, 0.0); }

  class Muted;

 private:
  Runtime runtime_;
  std::vector<std::string> warnings_;
  std::set<std::string> seen_warnings_;
  std::string activity_;
  double expected_ = 0;
  double done_ = 0;
  double skipped_ = 0;
  double shown_ = 0;
  double ranks_ = 1;
};

/// While this exists, the log drops all messages and progress.
class Log::Muted {
 public:
  explicit Muted(Log& log) : log_(log), saved_(std::exchange(log, Log())) {}
  Muted(const Muted&) = delete;
  Muted& operator=(const Muted&) = delete;
  ~Muted() { log_ = std::move(saved_); }

 private:
  Log& log_;
  Log saved_;
};

}  // namespace burnish
