#include "burnish/sparse.h"

#include "base/error.h"
#include "base/ranges.h"
#include "base/threads.h"
#include "training/sparsity/config.h"
#include "training/sparsity/selection.h"

namespace burnish::sparse {
namespace {

constexpr const char* kConfig = "The sparsity config";

// The kernels rank by magnitude, so signed scores are mapped to magnitudes in the same order. No
// result is zero, because zero marks the weights that a mask has dropped.
Tensor ranks_of(const Array& scores) {
  const Tensor values = matrix_from(scores, DType::kF32, scores.shape, "`scores`");
  const std::span<const int32_t> bits(values.row<int32_t>(0), element_count(values.shape()));
  const bool signs =
      std::any_of(bits.begin(), bits.end(), [](int32_t x) { return x < 0 && x != INT32_MIN; });
  Tensor ranks(DType::kF32, values.shape());
  std::transform(bits.begin(), bits.end(), ranks.row<int32_t>(0), [&](int32_t x) {
    const int32_t magnitude = std::min(x & INT32_MAX, INT32_MAX - 3);
    return signs ? (1 << 30) + (x < 0 ? -magnitude : magnitude) / 2 : magnitude + 1;
  });
  return ranks;
}

Tensor mask_for(const Array& values, const Array& mask) {
  return matrix_from(mask, DType::kBool, values.shape, "`mask`");
}

double share(const char* name, double value) {
  if (value >= 0 && value <= 1) return value;
  throw InputError("`{}` is {}; expected a number from 0 to 1.", name, value);
}

}  // namespace

Array top_k(const Array& scores, double sparsity) {
  return array_from(masks::top(*make_cpu_backend(), ranks_of(scores), share("sparsity", sparsity)),
                    scores.shape);
}

Array drop_minimum(const Array& scores, const Array& mask, double drop_fraction) {
  return array_from(
      masks::drop_minimum(*make_cpu_backend(), ranks_of(scores), mask_for(scores, mask),
                          share("drop_fraction", drop_fraction)),
      scores.shape);
}

Array grow_maximum(const Array& scores, const Array& mask, double sparsity) {
  return array_from(masks::grow_maximum(*make_cpu_backend(), ranks_of(scores),
                                        mask_for(scores, mask), share("sparsity", sparsity)),
                    scores.shape);
}

void apply_mask(const Array& mask, const Array& values) {
  make_cpu_backend()->sparse().masked_fill(
      mask_for(values, mask), false, 0, matrix_from(values, DType::kF32, values.shape, "`values`"));
}

std::vector<Group> select(const std::string& patterns, const std::vector<Parameter>& parameters,
                          const Filter& filter, const Runtime& runtime) {
  Log log(runtime);
  std::vector<Group> groups;
  for (const auto& [members, pattern, options] : select_by_patterns(
           Json::parse_yaml(patterns, "param_name_patterns"), parameters, filter, log)) {
    groups.push_back({members, pattern, "", options.dump()});
  }
  return groups;
}

struct Sparsifier::Inside {
  burnish::Sparsifier core;
  int threads;
  std::unique_ptr<Backend> backend = make_cpu_backend();

  [[nodiscard]] size_t known(size_t index, size_t count) const {
    if (index < count) return index;
    throw InputError("The index {} is out of range; there are {}.", index, count);
  }
  [[nodiscard]] size_t parameter(size_t index) const {
    return known(index, core.parameters().size());
  }
};

Sparsifier::Sparsifier(const std::string& config, const std::vector<Parameter>& parameters,
                       const Extensions& extensions, const Runtime& runtime) {
  Log log(runtime);
  const Json block = Json::parse_yaml(config, kConfig);
  inside_.reset(new Inside{{read_mask_groups(block, parameters, extensions, 0, log), parameters},
                           std::max(runtime.threads, 0)});
}

Sparsifier::Sparsifier(Sparsifier&& other) noexcept = default;
Sparsifier& Sparsifier::operator=(Sparsifier&& other) noexcept = default;
Sparsifier::~Sparsifier() = default;

std::vector<Group> Sparsifier::groups() const {
  return map_to_vector(inside_->core.groups(), [](const MaskGroup& group) {
    return Group{group.members, group.pattern, group.algorithm.name, group.options.dump()};
  });
}

double Sparsifier::target(size_t group) const {
  return inside_->core.target(inside_->known(group, inside_->core.groups().size()));
}

bool Sparsifier::needs_gradient(size_t parameter) const {
  return inside_->core.needs_gradient(inside_->parameter(parameter));
}

int64_t Sparsifier::step() const { return inside_->core.step(); }
void Sparsifier::advance() { inside_->core.advance(); }
bool Sparsifier::is_due(size_t parameter) const {
  return inside_->core.is_due(inside_->parameter(parameter));
}

Array Sparsifier::next_mask(size_t parameter, const Array& weight, const Array& mask,
                            const Array& gradient) const {
  const Parameter& own = inside_->core.parameters()[inside_->parameter(parameter)];
  const auto matrix = [&](const Array& array, DType dtype, const char* role) {
    return matrix_from(array, dtype, own.shape, fmt::format("The {} of {}", role, own.name));
  };
  Tensor result;
  run_with_threads(inside_->threads, [&] {
    result = inside_->core.next_mask(
        *inside_->backend, parameter, matrix(weight, DType::kF32, "weight"),
        matrix(mask, DType::kBool, "mask"),
        gradient.data != nullptr ? matrix(gradient, DType::kF32, "gradient") : Tensor());
  });
  return array_from(result, own.shape);
}

std::string Sparsifier::state() const { return inside_->core.state().dump(); }

void Sparsifier::restore(const std::string& state) {
  inside_->core.restore(Json::parse(state, "The saved sparsity"));
}

}  // namespace burnish::sparse
