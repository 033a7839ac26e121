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

/// The masks of sparse training, for `train` and for a training loop of one's own. A config is the
/// text of a `sparsity:` block, in YAML or JSON; docs/sparse-training.md describes it.
///
/// Weights, gradients and scores are F32. A mask is BOOL, has its weight's shape, and is true where
/// that is kept. All of these throw Error for bad input.
namespace burnish::sparse {

struct Parameter {
  std::string name;
  std::vector<int64_t> shape;
  bool requires_dense = false;  ///< No pattern or filter selects it.
};

using Filter = std::function<bool(const Parameter& parameter)>;

/// True for a matrix, unless its name is that of an embedding, a norm, a head or a router.
BURNISH_API bool default_filter(const Parameter& parameter);

/// What a user's function gets. The arrays last until it returns.
struct MaskRequest {
  std::string name;
  Array weight;
  Array mask;      ///< The one so far.
  Array gradient;  ///< Unmasked. It has no data unless the algorithm needs it.
  double sparsity = 0;
  int64_t step = 0;
  std::string options;  ///< Its group's, as a JSON object.
};
/// Returns the new mask.
using MaskFunction = std::function<Array(const MaskRequest& request)>;

struct Algorithm {
  MaskFunction update_mask;
  bool needs_gradient = false;
};

/// A value for each step. Where it decides when to update, any but zero means yes.
using Schedule = std::function<double(int64_t step)>;

/// What a config can name besides the built-in kinds.
struct Extensions {
  Filter filter;  ///< Instead of the default one.
  std::map<std::string, Algorithm> algorithms;
  std::map<std::string, MaskFunction> init_methods;
  /// Each is given the entry that names it as its `type`, as a JSON object.
  std::map<std::string, std::function<Schedule(const std::string& options)>> schedules;
};

/// Keeps the greatest scores. Among equals, here and below, the later ones win.
BURNISH_API Array top_k(const Array& scores, double sparsity);
/// Drops that share of what `mask` keeps, by least score.
BURNISH_API Array drop_minimum(const Array& scores, const Array& mask, double drop_fraction);
/// Adds the greatest scores outside `mask`, until it has that sparsity.
BURNISH_API Array grow_maximum(const Array& scores, const Array& mask, double sparsity);
/// Sets `values` to zero outside the mask, in place. That clears a NaN too.
BURNISH_API void apply_mask(const Array& mask, const Array& values);

/// Parameters that share their options.
struct Group {
  std::vector<size_t> parameters;  ///< Their indices.
  std::string pattern;             ///< If `param_name_patterns` is a mapping.
  std::string algorithm;
  std::string options;  ///< A JSON object.
};

/// What a value of `param_name_patterns`, or "null", selects. The groups have no algorithm.
BURNISH_API std::vector<Group> select(const std::string& patterns,
                                      const std::vector<Parameter>& parameters,
                                      const Filter& filter = nullptr, const Runtime& runtime = {});

/// Decides when masks change and what they become. The caller holds them: it asks for each one that
/// is due, at the start and after every `advance`, and applies them to its weights, its gradients
/// and its optimizer's state. Not thread-safe.
class BURNISH_API Sparsifier {
 public:
  Sparsifier(const std::string& config, const std::vector<Parameter>& parameters,
             const Extensions& extensions = {}, const Runtime& runtime = {});
  Sparsifier(Sparsifier&& other) noexcept;
  Sparsifier& operator=(Sparsifier&& other) noexcept;
  ~Sparsifier();

  [[nodiscard]] std::vector<Group> groups() const;
  /// The sparsity that a group's last update aimed at.
  [[nodiscard]] double target(size_t group) const;
  [[nodiscard]] bool needs_gradient(size_t parameter) const;

  /// Counts finished steps of the optimizer.
  [[nodiscard]] int64_t step() const;
  void advance();
  [[nodiscard]] bool is_due(size_t parameter) const;
  /// `mask` is all true before the first. `gradient` is unmasked, and summed over the last step.
  [[nodiscard]] Array next_mask(size_t parameter, const Array& weight, const Array& mask,
                                const Array& gradient = {}) const;

  /// All that an exact resume needs besides the masks, as JSON.
  [[nodiscard]] std::string state() const;
  /// The groups must have the same parameters as they had.
  void restore(const std::string& state);

 private:
  struct Inside;
  std::unique_ptr<Inside> inside_;
};

}  // namespace burnish::sparse
