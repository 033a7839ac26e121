#pragma once

#include <cstdint>
#include <string_view>

namespace burnish {

/// The main memory that one rank of a job may use. `working` bytes are those that a part of the job
/// is estimated to hold, as in jobs/memory.h.
class MemoryBudget {
 public:
  /// So many `sharers` divide `total` bytes, which the user has `stated` or which are free.
  MemoryBudget(int64_t total, bool stated, int sharers);

  /// These are held until the job ends.
  void set_aside(int64_t bytes) { held_ += bytes; }

  /// What the job is expected to take at its peak.
  [[nodiscard]] int64_t peak(int64_t working) const;
  /// What is left, after a margin for the error of that. It may be negative.
  [[nodiscard]] int64_t spare(int64_t working) const;
  /// Throws MachineError if it is, with what is needed and then the sentence of `advice`.
  void require(int64_t working, std::string_view advice = "") const;

 private:
  int64_t limit_;
  bool stated_;
  int sharers_;
  int64_t held_;
};

}  // namespace burnish
