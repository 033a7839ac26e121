#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace burnish {

/// How the ranks of a job reach one another. All make the same calls in the same order, with the
/// same sizes, and none throws.
class Transport {
 public:
  static constexpr int kEveryone = -1;

  virtual ~Transport() = default;

  [[nodiscard]] virtual int own() const = 0;
  [[nodiscard]] virtual int count() const = 0;

  /// `all` gets each rank's bytes, in order.
  virtual void gather(std::span<const std::byte> own, std::span<std::byte> all) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int from) = 0;
  /// Replaces the values of one rank, or of everyone, with the sums over all.
  virtual void sum(std::span<float> values, int to) = 0;
};

/// Runs `work` on so many threads, of which the caller's is the first. It must not throw on the
/// others.
void run_on_threads(int count, const std::function<void(Transport&)>& work);

/// What an MPI launcher, if any, says of this process.
struct Launch {
  int own = 0;
  int count = 1;
  int neighbours = 1;  // The ranks on this machine.
  int place = 0;       // Among those.
};
/// Throws InputError under a launcher that is not of MPICH's kind.
Launch find_launch();
/// Of all the launched processes. Throws MachineError if MPI's library cannot be loaded.
Transport& mpi_transport();

}  // namespace burnish
