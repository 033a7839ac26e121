#pragma once

#include <cstdint>
#include <string_view>

namespace burnish {

/// The main memory that one rank of a job may use. `working` bytes are those that a part of the job
/// is estimated to hold, as in model/memory.h.
class MemoryBudget {
 public:
  /// A process's, in bytes.
  struct Limits {
    int64_t memory;
    bool stated;        // By the user. Otherwise it is what is free.
    int64_t addresses;  // As `available_addresses` gives them.
    int sharers = 1;    // The ranks that divide both.
  };
  explicit MemoryBudget(Limits limits);

  /// These are held until the job ends.
  void set_aside(int64_t bytes) { held_ += bytes; }

  /// The job will factor Hessians, for which it maps far more than it touches.
  void expect_factoring() { factors_ = true; }

  /// What the job is expected to take at its peak.
  [[nodiscard]] int64_t peak(int64_t working) const;
  /// What is left, after a margin for the error of that. It may be negative.
  [[nodiscard]] int64_t spare(int64_t working) const;
  /// Throws MachineError if it is, with what is needed and then the sentence of `advice`.
  void require(int64_t working, std::string_view advice = "") const;

 private:
  [[nodiscard]] int64_t mappable() const;

  Limits limits_;
  int64_t held_;
  int threads_;
  bool factors_ = false;
};

}  // namespace burnish
