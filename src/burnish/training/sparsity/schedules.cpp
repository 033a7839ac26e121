#include "training/sparsity/schedules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/ranges.h"

namespace burnish {
namespace {

constexpr int64_t kMaxStep = int64_t{1} << 53;

using Curve = std::function<double(double step)>;

Hyperparameter cycle_through(const Json& list) {
  if (list.is_empty()) list.reject("at least one value");
  const auto values = map_to_vector(list.items(), [](auto& item) { return item.number(0, 1); });
  return [values](int64_t /*step*/, int64_t update) { return values[update % values.size()]; };
}

Curve constant(const Json& entry) {
  entry.require_keys({"type", "value"});
  return [value = entry["value"].number(0, 1)](double /*step*/) { return value; };
}

Curve linear(const Json& entry) {
  entry.require_keys({"type", "init", "slope"});
  return [init = entry["init"].number(), slope = entry["slope"].number()](double step) {
    return init + slope * step;
  };
}

Curve exponential(const Json& entry) {
  entry.require_keys({"type", "init", "gamma", "final"});
  return [init = entry["init"].number(), gamma = entry["gamma"].number(),
          last = entry["final"].or_else(1).number()](double step) {
    return last + (init - last) * std::exp(gamma * step);
  };
}

Curve power(const Json& entry) {
  entry.require_keys({"type", "init", "beta"});
  return [init = entry["init"].number(), beta = entry["beta"].positive_number()](double step) {
    return init * std::pow(beta, step);
  };
}

Curve cosine(const Json& entry) {
  entry.require_keys({"type", "init", "half_period", "minimum"});
  return [init = entry["init"].number(), half = entry["half_period"].positive_number(),
          least = entry["minimum"].or_else(0).number()](double step) {
    return least + (init - least) * (1 + std::cos(std::numbers::pi * step / half)) / 2;
  };
}

// The ramp of gradual pruning (arXiv 1710.01878).
Curve cubic(const Json& entry) {
  entry.require_keys({"type", "init", "final", "start", "stop"});
  const int64_t start = entry["start"].or_else(0).integer(0, kMaxStep);
  const auto length = static_cast<double>(entry["stop"].integer(start + 1, kMaxStep) - start);
  return [=, init = entry["init"].or_else(0).number(0, 1),
          last = entry["final"].number(0, 1)](double step) {
    const double done = std::clamp((step - static_cast<double>(start)) / length, 0.0, 1.0);
    return last + (init - last) * std::pow(1 - done, 3);
  };
}

sparse::Schedule find_extension(const Json& entry, const sparse::Extensions& extensions) {
  const auto found = extensions.schedules.find(entry["type"].or_else("").string());
  return found == extensions.schedules.end() ? nullptr : found->second(entry.dump());
}

Hyperparameter read_typed(const Json& entry, const sparse::Extensions& extensions) {
  if (const sparse::Schedule own = find_extension(entry, extensions))
    return [own](int64_t step, int64_t /*update*/) { return own(step); };
  constexpr std::array kCurves = {constant, linear, exponential, power, cosine, cubic};
  std::vector<std::string> names = {"constant", "linear", "exp",    "power",
                                    "cosine",   "cubic",  "cycling"};
  for (const auto& extension : extensions.schedules) names.push_back(extension.first);
  const size_t kind = entry["type"].choice(names);
  if (kind > kCurves.size()) entry["type"].reject("\"" + names[kind] + "\", in that letter case");
  if (kind == kCurves.size()) {
    entry.require_keys({"type", "values"});
    return cycle_through(entry["values"]);
  }
  return [curve = kCurves[kind](entry)](int64_t step, int64_t /*update*/) {
    return curve(static_cast<double>(step));
  };
}

Updates at_steps(const Json& list) {
  if (list.is_empty()) list.reject("at least one step");
  std::vector<int64_t> steps =
      list.is_array() ? list.integers(0, kMaxStep) : std::vector{list.integer(0, kMaxStep)};
  std::sort(steps.begin(), steps.end());
  return [steps](int64_t step) { return std::binary_search(steps.begin(), steps.end(), step); };
}

Updates every(int64_t frequency, int64_t start, int64_t stop) {
  return
      [=](int64_t step) { return step >= start && step < stop && (step - start) % frequency == 0; };
}

}  // namespace

Hyperparameter read_share(const Json& entry, const sparse::Extensions& extensions) {
  if (entry.is_array()) return cycle_through(entry);
  if (!entry.is_object()) return cycle_through(Json::array({entry.number(0, 1)}));
  return
      [value = read_typed(entry, extensions), place = entry.place()](int64_t step, int64_t update) {
        const double share = value(step, update);
        if (std::isnan(share)) throw InputError("{} gives NaN at step {}.", place, step);
        return std::clamp(share, 0.0, 1.0);
      };
}

bool is_constant(const Json& share) {
  return share.is_object() ? share["type"].equals("constant") : !share.is_array();
}

Updates read_updates(const Json& entry, const sparse::Extensions& extensions) {
  if (entry.is_array()) return at_steps(entry);
  if (entry.is_null())
    entry.reject("when to update: a frequency, a list of steps, or {freq, start, stop}");
  if (!entry.is_object()) return every(entry.integer(1, kMaxStep), 0, INT64_MAX);
  if (const sparse::Schedule own = find_extension(entry, extensions))
    return [own](int64_t step) { return own(step) != 0; };
  if (entry.contains("steps")) {
    entry.require_keys({"steps"});
    return at_steps(entry["steps"]);
  }
  entry.require_keys({"freq", "start", "stop", "steps"});
  const int64_t start = entry["start"].or_else(0).integer(0, kMaxStep);
  return every(entry["freq"].or_else(1).integer(1, kMaxStep), start,
               entry["stop"].or_else(kMaxStep).integer(start + 1, kMaxStep));
}

Json expand_sparsity_schedule(const Json& options) {
  const Json pairs = options["sparsity_schedule"];
  const char* expected = "a list of [step, sparsity] pairs, such as [[0, 0.1], [100, 0.5]]";
  if (!pairs.is_array() || pairs.is_empty()) pairs.reject(expected);
  std::map<int64_t, double> by_step;
  for (const Json& pair : pairs.items()) {
    if (!pair.is_array() || pair.items().size() != 2) pair.reject("[step, sparsity]");
    const std::vector<Json> items = pair.items();
    if (!by_step.emplace(items[0].integer(0, kMaxStep), items[1].number(0, 1)).second)
      items[0].reject("a step that no other pair has");
  }
  std::vector<Json> steps;
  std::vector<Json> shares;
  for (const auto& [step, share] : by_step) {
    steps.emplace_back(step);
    shares.emplace_back(share);
  }
  return options.without("sparsity_schedule")
      .with("schedule", Json::array(steps))
      .with("sparsity", Json::array(shares));
}

}  // namespace burnish
