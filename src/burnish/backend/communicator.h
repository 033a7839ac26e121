#pragma once

#include <functional>
#include <string>

#include "tensor/tensor.h"

namespace burnish {

/// Joins the devices of a job's ranks. All of them make the same calls, which take their turns
/// among the kernels. Tensors are on the device, and have no gaps.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Replaces the F32 values of one rank, or if `to` is negative of all, with the sums over all.
  virtual void sum(const Tensor& x, int to) = 0;
  virtual void broadcast(const Tensor& x, int from) = 0;
};

/// How the ranks reach one another until then.
struct Bootstrap {
  int own = 0;
  /// Returns what each rank gave, in order.
  std::function<std::vector<std::string>(std::string_view)> gather;
};

/// Every rank gets links, or none does.
struct CommunicatorSetup {
  std::unique_ptr<Communicator> communicator;
  std::string obstacle;  // Why a device has none.
};

}  // namespace burnish
