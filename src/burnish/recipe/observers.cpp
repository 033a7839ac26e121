// The observers that a quantizing modifier may name.

#include "base/error.h"
#include "recipe/modifiers.h"

namespace burnish {
namespace {

// The range is multiplied by `expand`, and then shrunk by up to `shrink`, in steps of 1 / `grid`.
struct SearchDefaults {
  double shrink = 0;
  double grid = 0;
  double norm = 0;
  double expand = 1;
};

struct Kind {
  const char* name;
  std::optional<SearchDefaults> search;
  bool weighs_columns = false;
  bool averages = false;
};

constexpr SearchDefaults kMse = {0.2, 100, 2.4};
constexpr SearchDefaults kExpanded = {1 - 0.8 / 1.8, 200, 2.4, 1.8};
constexpr SearchDefaults kExpandedForExponents = {1 - 1.0 / 64, 200, 2.4};

constexpr auto kKinds = std::to_array<Kind>({
    {"memoryless_minmax"},
    {"static_minmax"},
    {.name = "minmax", .averages = true},
    {"memoryless_mse", kMse},
    {.name = "mse", .search = kMse, .averages = true},
    {"nvfp4_expanded_mse", kExpanded},
    {"fouroversix", kExpanded},
    {"imatrix_mse", SearchDefaults{0.95, 20, 3}, true},
    {"nvfp4_expanded_imatrix", kExpanded, true},
});

const Kind& find_kind(const Json& name) {
  const auto names = map_to_vector<std::string>(kKinds, &Kind::name);
  return kKinds[name.or_else(names[0]).choice(names)];
}

// A scale that is a power of two only changes when the range halves.
std::vector<float> shrink_factors(double shrink, double grid, bool halving) {
  const int steps = std::max(1, static_cast<int>(shrink * grid));
  std::vector<float> factors;
  if (!halving) {
    for (int i = 0; i < steps; ++i) factors.push_back(static_cast<float>(1 - i / grid));
    return factors;
  }
  for (int i = 0; i < steps && std::ldexp(1, -i) >= 1 - shrink; ++i) {
    factors.push_back(std::ldexp(1.0F, -i));
  }
  factors.push_back(static_cast<float>(1 - (steps - 1) / grid));
  std::sort(factors.rbegin(), factors.rend());
  factors.erase(std::unique(factors.begin(), factors.end()), factors.end());
  return factors;
}

RangeSearch read_search(const Json& arguments, SearchDefaults defaults, const Grid& grid) {
  const bool exponents = grid.scaling == Scaling::kPowerOfTwo;
  if (exponents && defaults.expand > 1) defaults = kExpandedForExponents;
  const Json spacing = arguments["grid_type"].or_else(exponents ? "exponential" : "linear");
  return {shrink_factors(arguments["maxshrink"].or_else(defaults.shrink).number(0, 1),
                         arguments["grid"].or_else(defaults.grid).number(1, 10'000),
                         spacing.choice({"linear", "exponential"}) == 1),
          static_cast<float>(arguments["expand"].or_else(defaults.expand).number(1, 100)),
          static_cast<float>(arguments["norm"].or_else(defaults.norm).number(0.1, 10)),
          arguments["magnitude_normalization"].or_else(false).boolean()};
}

}  // namespace

Observer read_observer(const Json& name, const Json& arguments, const Scheme& scheme,
                       Operand operand, Log& log) {
  const Kind& kind = find_kind(name);
  const bool weights = operand == Operand::kWeights;
  if (!arguments.is_null()) {
    arguments.require_keys({"maxshrink", "grid", "grid_type", "norm", "expand", "patience",
                            "magnitude_normalization", "strict", "averaging_constant",
                            "triton_error_buffer"});
    for (const auto& [key, entry] : arguments.members()) {
      if (key == "averaging_constant" || key == "patience" || key == "triton_error_buffer") {
        log.note("{} has no effect: every sample counts equally, and every range is tried.",
                 entry.place());
      } else if (!kind.search) {
        throw InputError(
            "{} has no effect on the observer {}. Choose one that searches, such as mse.",
            entry.place(), kind.name);
      }
    }
  }
  Observer observer{.averages = kind.averages && !weights};
  if (!kind.search) return observer;
  if (scheme.dynamic) {
    log.warn("{}: dynamic scales use the min and max at run time, so {} does not search.",
             name.location(), kind.name);
    return observer;
  }
  observer.search = read_search(arguments, *kind.search, scheme.grid);
  if (!kind.weighs_columns) return observer;
  observer.weighs_columns =
      weights && (scheme.strategy == Strategy::kRow || scheme.strategy == Strategy::kGroup);
  if (observer.weighs_columns) return observer;
  if (arguments["strict"].or_else(false).boolean()) {
    name.reject("another observer: importance is only for weights by channel or group");
  }
  log.warn("{}: importance is only for weights by channel or group, so {} searches without it.",
           name.location(), kind.name);
  return observer;
}

}  // namespace burnish
