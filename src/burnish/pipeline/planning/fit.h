#pragma once

#include "pipeline/planning/plan.h"

namespace burnish {

/// Chooses a scheme for each layer, so that the model meets a size limit with the least loss.
class Fit {
 public:
  /// Layers that get one scheme together: one of a plan's sets, or all the experts of a block.
  struct Unit {
    std::string selector;  // If it is empty, the recipe names each layer.
    std::vector<std::string> layers;
    std::vector<int64_t> bytes;  // The size in each scheme.
  };
  /// The loss of each scheme for each unit, by the name of the unit's first layer.
  using Losses = std::map<std::string, std::vector<double>>;

  /// Throws InputError, with the smallest possible size, if the limit cannot be met. The source
  /// must have a model. All arguments must outlive this object.
  Fit(const CompressOptions& options, const FitRequest& request, const Source& source, Log& log);

  [[nodiscard]] const std::vector<Unit>& units() const { return units_; }
  [[nodiscard]] const std::vector<std::string>& schemes() const { return names_; }
  [[nodiscard]] const std::vector<Encoding>& encodings() const { return encodings_; }
  [[nodiscard]] const Algorithm& algorithm() const { return *algorithm_; }

  /// The recipe with the largest scheme that fits in every layer.
  [[nodiscard]] Recipe uniform() const;
  /// The recipe with the least total loss that fits. Its `text` is the equivalent YAML.
  [[nodiscard]] Recipe best(const Losses& losses) const;

 private:
  void add_scheme(const std::string& name, const Plan& plan);
  [[nodiscard]] Recipe recipe_for(const std::vector<size_t>& choices) const;
  /// The bytes by which a plan's layers may still grow. The result is negative if they do not fit.
  [[nodiscard]] int64_t room_in(const Plan& plan) const;
  [[noreturn]] void refuse(const Plan& smallest) const;

  const CompressOptions& options_;
  const FitRequest& request_;
  const Source& source_;
  const Algorithm* algorithm_ = nullptr;
  std::vector<std::string> names_;
  std::vector<Encoding> encodings_;
  std::vector<Unit> units_;
  size_t widest_ = 0;
  int64_t budget_ = 0;  // The bytes for all units together.
};

}  // namespace burnish
