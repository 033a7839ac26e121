#include "training/sparsity/sparsifier.h"

#include "base/error.h"
#include "base/random.h"
#include "base/ranges.h"

namespace burnish {
namespace {

constexpr int kStateVersion = 1;

Tensor solve_by_bands(const MaskRule& rule, const MaskGroup& group, const MaskProblem& whole) {
  const int64_t bands = group.row_bands * group.column_bands;
  if (bands == 1) return rule(whole);
  const GroupShape part{whole.weight.rows() / group.row_bands,
                        whole.weight.columns() / group.column_bands};
  Tensor mask = whole.backend.empty(DType::kI8, whole.weight.shape());
  Random seeds(whole.seed);
  for (int64_t i = 0; i < bands; ++i) {
    const auto own = [&](const Tensor& x) {
      return x.defined() ? part.of(x, i / group.column_bands, i % group.column_bands) : x;
    };
    MaskProblem band = whole;
    for (Tensor* tensor : {&band.weight, &band.mask, &band.gradient}) *tensor = own(*tensor);
    band.seed = seeds.below(INT64_MAX);
    whole.backend.copy(rule(band), own(mask));
  }
  return mask;
}

}  // namespace

Sparsifier::Sparsifier(std::vector<MaskGroup> groups, std::vector<sparse::Parameter> parameters)
    : groups_(std::move(groups)),
      parameters_(std::move(parameters)),
      groups_of_(parameters_.size()),
      states_(groups_.size()) {
  for (size_t i = 0; i < groups_.size(); ++i) {
    for (const size_t member : groups_[i].members) groups_of_[member].push_back(i);
  }
  consult_schedules();
}

void Sparsifier::consult_schedules() {
  for (size_t i = 0; i < groups_.size(); ++i) {
    const MaskGroup& group = groups_[i];
    GroupState& state = states_[i];
    state.due = group.updates(step_);
    if (!state.due) continue;
    if (group.sparsity) state.sparsity = group.sparsity(step_, state.updates);
    if (group.drop_fraction) state.drop_fraction = group.drop_fraction(step_, state.updates);
    ++state.updates;
  }
}

void Sparsifier::advance() {
  ++step_;
  consult_schedules();
}

bool Sparsifier::needs_gradient(size_t parameter) const {
  return std::ranges::any_of(groups_of_.at(parameter),
                             [&](size_t i) { return groups_[i].algorithm.needs_gradient; });
}

bool Sparsifier::is_due(size_t parameter) const {
  return std::ranges::any_of(groups_of_.at(parameter), [&](size_t i) { return states_[i].due; });
}

Tensor Sparsifier::next_mask(Backend& backend, size_t parameter, const Tensor& weight, Tensor mask,
                             const Tensor& gradient) const {
  for (const size_t i : groups_of_.at(parameter)) {
    const MaskGroup& group = groups_[i];
    if (!states_[i].due) continue;
    const bool grows = step_ > 0 && group.algorithm.needs_gradient;
    if (grows && !gradient.defined()) {
      throw InputError("{} grows {} by its gradient, but none was recorded since the last step.",
                       group.algorithm.name, parameters_[parameter].name);
    }
    // The seed depends only on the step and the parameter, so there is no random state to save.
    const uint64_t seed =
        Random(group.seed, step_ * parameters_.size() + parameter).below(INT64_MAX);
    mask = solve_by_bands(step_ == 0 ? group.initialize : group.algorithm.update, group,
                          {backend, parameters_[parameter], ops::masked(backend, weight, mask),
                           mask, grows ? gradient : Tensor(), states_[i].sparsity,
                           states_[i].drop_fraction, step_, seed, group.options});
  }
  return mask;
}

Json Sparsifier::names_in(const MaskGroup& group) const {
  return Json::array(
      map_to_vector<Json>(group.members, [&](size_t member) { return parameters_[member].name; }));
}

Json Sparsifier::state() const {
  std::vector<Json> groups;
  for (size_t i = 0; i < groups_.size(); ++i) {
    groups.push_back(Json::object({{"param_names", names_in(groups_[i])},
                                   {"updates", states_[i].updates},
                                   {"target", states_[i].sparsity},
                                   {"seed", std::to_string(groups_[i].seed)}}));
  }
  return Json::object(
      {{"format_version", kStateVersion}, {"step", step_}, {"param_groups", Json::array(groups)}});
}

void Sparsifier::restore(const Json& state) {
  std::ignore = state["format_version"].integer(1, kStateVersion);
  const std::vector<Json> saved = state["param_groups"].items();
  if (saved.size() != groups_.size()) {
    throw InputError("{} has {} groups of parameters, but the config has {}.", state.place(),
                     saved.size(), groups_.size());
  }
  std::vector<GroupState> states;
  for (size_t i = 0; i < saved.size(); ++i) {
    if (!saved[i]["param_names"].equals(names_in(groups_[i])))
      saved[i]["param_names"].reject("the parameters that the config puts in that group");
    states.push_back(
        {saved[i]["updates"].integer(0, INT64_MAX), false, saved[i]["target"].number(0, 1)});
  }
  step_ = state["step"].integer(0, INT64_MAX / 2);
  states_ = states;
  for (size_t i = 0; i < saved.size(); ++i)
    groups_[i].seed = std::strtoull(saved[i]["seed"].string().c_str(), nullptr, 10);
}

}  // namespace burnish
