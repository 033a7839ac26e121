#include "training/sparsity/algorithms.h"

#include "base/error.h"
#include "base/text.h"
#include "ops/ops.h"

namespace burnish {
namespace {

Tensor noise_for(const MaskProblem& problem) {
  return masks::noise(problem.backend, problem.weight.shape(), problem.seed);
}

Tensor at_random(const MaskProblem& problem) {
  return masks::top(problem.backend, noise_for(problem), problem.sparsity);
}

Tensor by_magnitude(const MaskProblem& problem) {
  return masks::top(problem.backend, problem.weight, problem.sparsity);
}

Tensor from_zeros(const MaskProblem& problem) {
  return ops::nonzero_mask(problem.backend, problem.weight);
}

// A weight is kept wherever the running count of kept ones passes a whole number.
Tensor checkerboard(const MaskProblem& problem) {
  const Tensor mask = problem.backend.staging(DType::kI8, problem.weight.shape());
  const auto passed = [&](int64_t index) {
    return std::floor(static_cast<double>(index) * (1 - problem.sparsity) + 1e-9);
  };
  std::vector<int8_t> pattern;
  for (int64_t index = -mask.rows(); index < mask.columns(); ++index)
    pattern.push_back(passed(index + 1) > passed(index) ? 1 : 0);
  for (int64_t i = 0; i < mask.rows(); ++i)
    std::copy_n(&pattern[mask.rows() - i], mask.columns(), mask.row<int8_t>(i));
  return problem.backend.upload(mask);
}

Tensor drop_and_grow(const MaskProblem& problem, const Tensor& growth_scores) {
  const Tensor survivors =
      masks::drop_minimum(problem.backend, problem.weight, problem.mask, problem.drop_fraction);
  return masks::grow_maximum(problem.backend, growth_scores, survivors, problem.sparsity);
}

// SET (arXiv 1707.04780) grows at random, and RigL (arXiv 1911.11134) where the gradient is
// largest.
Tensor set(const MaskProblem& problem) { return drop_and_grow(problem, noise_for(problem)); }
Tensor rigl(const MaskProblem& problem) { return drop_and_grow(problem, problem.gradient); }

MaskRule calling(const sparse::MaskFunction& function, const std::string& name) {
  return [=](const MaskProblem& problem) {
    const Shape& shape = problem.parameter.shape;
    const Array mask =
        function({problem.parameter.name, array_from(problem.weight, shape),
                  array_from(problem.mask, shape), array_from(problem.gradient, shape),
                  problem.sparsity, problem.step, problem.options.dump()});
    const std::string role = fmt::format("The mask that {} gave {}", name, problem.parameter.name);
    return ops::copy(problem.backend, matrix_from(mask, DType::kBool, shape, role));
  };
}

}  // namespace

MaskAlgorithm find_mask_algorithm(const Json& name, bool any_case,
                                  const sparse::Extensions& extensions) {
  using Keys = std::vector<std::string>;
  std::vector<MaskAlgorithm> known = {
      {"static", nullptr, Keys()},
      {"gmp", by_magnitude, Keys{"tiebreak"}},
      {"set", set, Keys{"drop_fraction"}},
      {"rigl", rigl, Keys{"drop_fraction", "balance_in_groups", "balance_out_groups"}, true}};
  for (const auto& [own, algorithm] : extensions.algorithms)
    known.push_back({own, calling(algorithm.update_mask, own), {}, algorithm.needs_gradient});
  Keys names;
  for (const MaskAlgorithm& algorithm : known) {
    if (any_case && name.is_string() ? lower_case(name.string()) == lower_case(algorithm.name)
                                     : name.equals(algorithm.name)) {
      return algorithm;
    }
    names.push_back(algorithm.name);
  }
  name.reject("one of the supported types: " + list_of(names, SIZE_MAX));
}

MaskRule find_init_method(const Json& name, const sparse::Extensions& extensions) {
  if (name.is_string() && extensions.init_methods.contains(name.string()))
    return calling(extensions.init_methods.at(name.string()), name.string());
  constexpr std::array kMethods = {at_random, by_magnitude, from_zeros, checkerboard};
  return kMethods[name.choice({"random", "topk", "from_zeros", "checkerboard"})];
}

Tensor matrix_from(const Array& array, DType dtype, const Shape& shape, const std::string& role) {
  if (array.dtype != name_of(dtype) || array.shape != shape || array.data == nullptr ||
      std::ranges::any_of(shape, [](int64_t length) { return length < 1; })) {
    throw InputError("{} is {} {}; expected {} {}, with some elements.", role, array.dtype,
                     to_string(array.shape), name_of(dtype), to_string(shape));
  }
  if (reinterpret_cast<uintptr_t>(array.data) % size_of(dtype) != 0)
    throw InputError("{} is not aligned to its elements. Pass a copy.", role);
  const int64_t rows = shape.size() > 1 ? shape[0] : 1;
  return {dtype == DType::kBool ? DType::kI8 : dtype,
          {rows, element_count(shape) / rows},
          {array.owner, static_cast<std::byte*>(array.data)}};
}

Array array_from(const Tensor& matrix, const Shape& shape) {
  if (!matrix.defined()) return {};
  const auto kept = std::make_shared<Tensor>(matrix.host());
  const DType dtype = matrix.dtype() == DType::kI8 ? DType::kBool : matrix.dtype();
  return {std::string(name_of(dtype)), shape, kept->bytes().data(), kept};
}

}  // namespace burnish
