#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace burnish {

/// The communication between the ranks of a job. All ranks must make the same calls in the same
/// order, with the same sizes. No call throws.
class Transport {
 public:
  static constexpr int kEveryone = -1;

  virtual ~Transport() = default;

  [[nodiscard]] virtual int own() const = 0;
  [[nodiscard]] virtual int count() const = 0;

  /// All-gather: fills `all` with every rank's bytes, in rank order.
  virtual void gather(std::span<const std::byte> own, std::span<std::byte> all) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int from) = 0;
  /// Sums `values` over the ranks, in place: a reduce to rank `to`, or an all-reduce for kEveryone.
  virtual void sum(std::span<float> values, int to) = 0;
};

/// Runs `work` on `count` threads, one for each rank. Rank 0 runs on the calling thread, and only
/// there may `work` throw.
void run_on_threads(int count, const std::function<void(Transport&)>& work);

/// This process's position in an MPI launch. The defaults describe a process with no launcher.
struct Launch {
  int own = 0;
  int count = 1;
  int local_count = 1;  // The number of ranks on this machine.
  int local_rank = 0;   // This rank's index among the ranks on this machine.
};
/// Reads the launcher's environment variables. Throws InputError under Open MPI's launcher, which
/// is not compatible with MPICH.
Launch find_launch();
/// Returns the transport that connects all launched processes. Throws MachineError if the MPI
/// library cannot be loaded.
Transport& mpi_transport();

}  // namespace burnish
