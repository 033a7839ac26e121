#pragma once

#include "training/sparsity/algorithms.h"
#include "training/sparsity/schedules.h"

namespace burnish {

/// The rules that create and update the masks of some parameters.
struct MaskGroup {
  std::vector<size_t> members;
  MaskAlgorithm algorithm;
  MaskRule initialize;  // Runs at step 0. If `updates` excludes step 0, the weights start dense.
  Updates updates = [](int64_t step) { return step == 0; };
  Hyperparameter sparsity;  // These two may be null.
  Hyperparameter drop_fraction;
  int64_t row_bands = 1;  // Each band of a weight gets its mask independently.
  int64_t column_bands = 1;
  uint64_t seed = 0;
  std::string pattern;
  Json options = Json::object({});
};

/// Implements sparse::Sparsifier. If a parameter is in several groups, they are applied in order.
class Sparsifier {
 public:
  Sparsifier(std::vector<MaskGroup> groups, std::vector<sparse::Parameter> parameters);

  [[nodiscard]] const std::vector<MaskGroup>& groups() const { return groups_; }
  [[nodiscard]] const std::vector<sparse::Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] double target(size_t group) const { return states_.at(group).sparsity; }
  [[nodiscard]] bool covers(size_t parameter) const { return !groups_of_.at(parameter).empty(); }
  [[nodiscard]] bool needs_gradient(size_t parameter) const;

  [[nodiscard]] int64_t step() const { return step_; }
  void advance();
  [[nodiscard]] bool is_due(size_t parameter) const;
  /// Throws InputError if a gradient is needed and undefined.
  Tensor next_mask(Backend& backend, size_t parameter, const Tensor& weight, Tensor mask,
                   const Tensor& gradient) const;

  [[nodiscard]] Json state() const;
  void restore(const Json& state);

 private:
  struct GroupState {
    int64_t updates = 0;  // The number of updates, including any at this step.
    bool due = false;
    double sparsity = 0;
    double drop_fraction = 0;
  };

  void consult_schedules();
  [[nodiscard]] Json names_in(const MaskGroup& group) const;

  std::vector<MaskGroup> groups_;
  std::vector<sparse::Parameter> parameters_;
  std::vector<std::vector<size_t>> groups_of_;
  std::vector<GroupState> states_;
  int64_t step_ = 0;
};

}  // namespace burnish
