#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "burnish/arrays.h"
#include "burnish/export.h"
#include "burnish/runtime.h"

/// Masks for sparse training, used by `train` and available to your own training loop. A config is
/// the text of a `sparsity:` block, in YAML or JSON; docs/sparse-training.md describes it.
///
/// Weights, gradients and scores are F32. A mask is BOOL, has its weight's shape, and is true where
/// the weight is kept. All the functions here throw Error for bad input.
namespace burnish::sparse {

struct Parameter {
  std::string name;
  std::vector<int64_t> shape;
  bool requires_dense = false;  ///< If true, no pattern or filter selects the parameter.
};

using Filter = std::function<bool(const Parameter& parameter)>;

/// True for a matrix, unless its name is that of an embedding, a norm, a head or a router.
BURNISH_API bool default_filter(const Parameter& parameter);

/// The argument of a user's mask function. The arrays are valid until the function returns.
struct MaskRequest {
  std::string name;
  Array weight;
  Array mask;      ///< The current mask.
  Array gradient;  ///< The unmasked gradient. It has no data unless the algorithm needs it.
  double sparsity = 0;
  int64_t step = 0;
  std::string options;  ///< The options of the parameter's group, as a JSON object.
};
/// Returns the new mask.
using MaskFunction = std::function<Array(const MaskRequest& request)>;

struct Algorithm {
  MaskFunction update_mask;
  bool needs_gradient = false;
};

/// Returns a value for each step. In an update schedule, any nonzero value means "update".
using Schedule = std::function<double(int64_t step)>;

/// Custom algorithms, init methods and schedules, which a config can name like built-in ones.
struct Extensions {
  Filter filter;  ///< Replaces `default_filter`.
  std::map<std::string, Algorithm> algorithms;
  std::map<std::string, MaskFunction> init_methods;
  /// Each factory receives, as a JSON object, the config entry whose `type` names it.
  std::map<std::string, std::function<Schedule(const std::string& options)>> schedules;
};

/// Returns a mask that keeps the highest scores. Here and below, later elements win ties.
BURNISH_API Array top_k(const Array& scores, double sparsity);
/// Returns `mask` without the lowest-scoring `drop_fraction` of the elements that it keeps.
BURNISH_API Array drop_minimum(const Array& scores, const Array& mask, double drop_fraction);
/// Returns `mask` with the highest-scoring pruned elements added until it has `sparsity`.
BURNISH_API Array grow_maximum(const Array& scores, const Array& mask, double sparsity);
/// Sets `values` to zero outside the mask, in place, even where they are NaN.
BURNISH_API void apply_mask(const Array& mask, const Array& values);

/// Parameters that share their options.
struct Group {
  std::vector<size_t> parameters;  ///< Indices into the list of parameters.
  std::string pattern;             ///< Set if `param_name_patterns` is a mapping.
  std::string algorithm;
  std::string options;  ///< A JSON object.
};

/// Returns the groups that `patterns` selects. `patterns` is a value of `param_name_patterns`, or
/// "null". The groups have no algorithm.
BURNISH_API std::vector<Group> select(const std::string& patterns,
                                      const std::vector<Parameter>& parameters,
                                      const Filter& filter = nullptr, const Runtime& runtime = {});

/// Decides when masks change and computes the new ones. The caller owns the masks. At the start and
/// after every `advance`, it asks for each mask that is due, and applies the masks to its weights,
/// gradients and optimizer state. Not thread-safe.
class BURNISH_API Sparsifier {
 public:
  Sparsifier(const std::string& config, const std::vector<Parameter>& parameters,
             const Extensions& extensions = {}, const Runtime& runtime = {});
  Sparsifier(Sparsifier&& other) noexcept;
  Sparsifier& operator=(Sparsifier&& other) noexcept;
  ~Sparsifier();

  [[nodiscard]] std::vector<Group> groups() const;
  /// The target sparsity of a group's last update.
  [[nodiscard]] double target(size_t group) const;
  [[nodiscard]] bool needs_gradient(size_t parameter) const;

  /// The number of finished optimizer steps.
  [[nodiscard]] int64_t step() const;
  void advance();
  [[nodiscard]] bool is_due(size_t parameter) const;
  /// Returns a parameter's new mask. `mask` is the current one, which is all true before the first
  /// update. `gradient` is unmasked, and summed over the last step.
  [[nodiscard]] Array next_mask(size_t parameter, const Array& weight, const Array& mask,
                                const Array& gradient = {}) const;

  /// Returns, as JSON, everything besides the masks that is needed to resume exactly.
  [[nodiscard]] std::string state() const;
  /// Restores the result of `state`. The groups must have the same parameters as when it was saved.
  void restore(const std::string& state);

 private:
  struct Inside;
  std::unique_ptr<Inside> inside_;
};

}  // namespace burnish::sparse
