#pragma once

#include "jobs/backward_walk.h"
#include "recipe/plan.h"

namespace burnish {

/// The Fisher matrices of the layers that a plan's algorithm senses, each summed over this rank's
/// rows. They wait on the job's shelf.
class Fishers final : private BackwardWalk::Listener {
 public:
  /// Measures them on the first of the calibration rows. The arguments must outlive this.
  Fishers(Job& job, const Model& model, const Plan& plan, std::span<const TokenRow> rows,
          uint64_t seed);

  /// Once for each layer, on all the ranks, which then have the sum.
  Fisher take(const std::string& layer);

  static memory::Footprint memory(WorkSizes sizes, const Model& model,
                                  const std::vector<int64_t>& lengths, int ranks);

 private:
  void open(int64_t index, Block& block) override;
  void close(int64_t index) override;
  void hear(const std::string& layer, std::span<const float> wanted, Tensor gradient);

  Job& job_;
  const Model& model_;
  const Plan& plan_;
  std::set<std::string> sensed_;
  std::map<std::string, Fisher> fishers_;
};

}  // namespace burnish
