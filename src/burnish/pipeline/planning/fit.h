#pragma once

#include "pipeline/planning/plan.h"

namespace burnish {

/// What --fit asks for, checked as far as is possible without a model.
struct FitRequest {
  /// Throws InputError.
  explicit FitRequest(const CompressOptions& given);

  /// The flags that give every layer one of the schemes.
  [[nodiscard]] CompressOptions uniform(const std::string& scheme) const;

  CompressOptions options;
  std::vector<std::string> schemes;  // Presets.
  int64_t bytes = 0;                 // Of the safetensors files. If 0, the limit is in bits.
  double bits = 0;                   // For each quantized weight, scales included.
};

/// Chooses a scheme for each of a model's layers, so that they keep to a size and lose least.
class Fit {
 public:
  /// Layers that vLLM fuses, and that so share a scheme.
  struct Unit {
    std::string selector;  // Empty if each is named.
    std::vector<std::string> layers;
    std::vector<int64_t> bytes;  // In each scheme.
  };
  /// For each unit, by its first layer: what each scheme would cost it.
  using Losses = std::map<std::string, std::vector<double>>;

  /// Throws InputError, with the least size, if the limit is out of reach. The source must have a
  /// model, and outlive this.
  Fit(FitRequest request, const Source& source, Log& log);

  [[nodiscard]] const std::vector<Unit>& units() const { return units_; }
  [[nodiscard]] const std::vector<std::string>& schemes() const { return names_; }
  [[nodiscard]] const std::vector<Encoding>& encodings() const { return encodings_; }
  [[nodiscard]] const Algorithm& algorithm() const { return *algorithm_; }

  /// The largest scheme that fits throughout. It stands in until the losses are known.
  [[nodiscard]] Recipe uniform() const;
  /// It has the text that says the same.
  [[nodiscard]] Recipe best(const Losses& losses) const;

 private:
  void add_scheme(const std::string& name, const Plan& plan);
  [[nodiscard]] Recipe recipe_for(const std::vector<size_t>& choices) const;
  /// What a plan's layers may still grow by. It is negative if they do not fit.
  [[nodiscard]] int64_t room_in(const Plan& plan) const;
  [[noreturn]] void refuse(const Plan& smallest) const;

  FitRequest request_;
  const Source& source_;
  const Algorithm* algorithm_ = nullptr;
  std::vector<std::string> names_;
  std::vector<Encoding> encodings_;
  std::vector<Unit> units_;
  size_t widest_ = 0;
  int64_t budget_ = 0;  // For the units together.
};

}  // namespace burnish
