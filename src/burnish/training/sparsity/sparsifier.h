#pragma once

#include "training/sparsity/algorithms.h"
#include "training/sparsity/schedules.h"

namespace burnish {

/// How the masks of some parameters come about.
struct MaskGroup {
  std::vector<size_t> members;
  MaskAlgorithm algorithm;
  MaskRule initialize;  // For step 0. Unless that is an update, the weights start dense.
  Updates updates = [](int64_t step) { return step == 0; };
  Hyperparameter sparsity;  // These two may be null.
  Hyperparameter drop_fraction;
  int64_t row_bands = 1;  // Each band of a weight is a problem of its own.
  int64_t column_bands = 1;
  uint64_t seed = 0;
  std::string pattern;
  Json options = Json::object({});
};

/// As sparse::Sparsifier. A parameter may be in several groups, which then take their turns.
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
    int64_t updates = 0;  // Including any at this step.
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
