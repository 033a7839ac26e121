#pragma once

#include <functional>
#include <string>

#include "tensor/tensor.h"

namespace burnish {

/// Collective operations between the devices of a job's ranks. All ranks make the same calls, which
/// run in order with the kernels. Tensors must be contiguous and on the device.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Sums F32 `x` over the ranks, in place: a reduce to rank `to`, or an all-reduce if `to` < 0.
  virtual void sum(const Tensor& x, int to) = 0;
  virtual void broadcast(const Tensor& x, int from) = 0;
};

/// The host-side all-gather with which ranks set up a Communicator. `own` is this process's rank.
struct Bootstrap {
  int own = 0;
  /// Returns every rank's bytes, in rank order.
  std::function<std::vector<std::string>(std::string_view)> gather;
};

/// The result of Backend::link. Either every rank gets a communicator, or none does.
struct CommunicatorSetup {
  std::unique_ptr<Communicator> communicator;
  std::string obstacle;  // The reason, if ranks that have devices got no communicator.
};

}  // namespace burnish
