#include "ops/rotation.h"

#include <bit>
#include <numbers>

#include "base/error.h"
#include "ops/ops.h"

namespace burnish {
namespace {

bool is_power_of_two(int64_t size) { return std::has_single_bit(static_cast<uint64_t>(size)); }

bool is_prime(int64_t number) {
  for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

std::vector<float> random_signs(int64_t size, Random& random) {
  std::vector<float> signs(size);
  for (float& sign : signs) sign = random.below(2) == 0 ? 1 : -1;
  return signs;
}

}  // namespace

// Builds a normalised Hadamard matrix from the quadratic residues of a prime (Paley, 1933).
std::shared_ptr<Rotation::Core> Rotation::paley(int64_t size) {
  const bool first_kind = size % 4 == 0 && is_prime(size - 1);
  if (!first_kind && !(size % 8 == 4 && is_prime(size / 2 - 1))) return nullptr;
  const int64_t prime = first_kind ? size - 1 : size / 2 - 1;
  std::vector<int> character(prime, -1);
  for (int64_t i = 0; i < prime; ++i) character[i * i % prime] = i > 0 ? 1 : 0;
  // The conference matrix has a zero diagonal. It is skew-symmetric in Paley's first construction
  // and symmetric in the second.
  const auto conference = [=](int64_t i, int64_t j) {
    if (i == 0 || j == 0) return i == j ? 0 : (j == 0 && first_kind ? -1 : 1);
    return character[(j - i + prime) % prime];
  };
  return std::make_shared<Core>(size, 1 / std::sqrt(size), [=](int64_t i, int64_t j) {
    if (first_kind) return i == j ? 1 : conference(i, j);
    if (i / 2 == j / 2) return i % 2 + j % 2 == 0 ? 1 : -1;
    return conference(i / 2, j / 2) * (i % 2 + j % 2 == 2 ? -1 : 1);
  });
}

std::optional<Rotation> Rotation::hadamard(int64_t size) {
  if (!is_power_of_two(size)) return std::nullopt;
  return Rotation(size, {}, {});
}

std::optional<Rotation> Rotation::random_hadamard(int64_t size, Random& random) {
  if (is_power_of_two(size)) return Rotation(size, {}, random_signs(size, random));
  for (int64_t order = size >> std::countr_zero(static_cast<uint64_t>(size)); order <= size;
       order *= 2) {
    if (const std::shared_ptr<Core> core = paley(order)) {
      return Rotation(size, core, random_signs(size, random));
    }
  }
  return std::nullopt;
}

Rotation Rotation::random_orthogonal(int64_t size, Random& random) {
  const auto length = static_cast<double>(size);
  const auto entry = [=](int64_t i, int64_t j) {
    return std::cos(std::numbers::pi * static_cast<double>((2 * i + 1) * (2 * j + 1)) /
                    (4 * length));
  };
  return {size, std::make_shared<Core>(size, std::sqrt(2 / length), entry),
          random_signs(size, random)};
}

Rotation Rotation::from_matrix(const Tensor& matrix, float factor) {
  const int64_t size = matrix.rows();
  const auto entry = [=](int64_t i, int64_t j) { return matrix.row<float>(i)[j]; };
  bool sylvester = is_power_of_two(size);
  std::vector<float> signs;
  for (int64_t i = 0; i < size && sylvester; ++i) {
    signs.push_back(static_cast<float>(entry(i, 0) * factor * std::sqrt(size)));
    for (int64_t j = 0; j < size && sylvester; ++j) {
      sylvester =
          entry(i, j) ==
          (std::popcount(static_cast<uint64_t>(i & j)) % 2 == 0 ? 1.0F : -1.0F) * entry(i, 0);
    }
  }
  return sylvester ? Rotation(size, {}, signs)
                   : Rotation(size, std::make_shared<Core>(size, factor, entry), {});
}

const Tensor& Rotation::core() const {
  Core& core = *core_;
  std::call_once(core.computed, [&] {
    core.matrix = Tensor(DType::kF32, {core.order, core.order});
    for (int64_t i = 0; i < core.order; ++i) {
      for (int64_t j = 0; j < core.order; ++j)
        core.matrix.row<float>(i)[j] = static_cast<float>(core.factor * core.entry(i, j));
    }
    core.entry = nullptr;
  });
  return core.matrix;
}

Tensor Rotation::apply_signs(Backend& backend, const Tensor& blocks) const {
  return signs_.empty() ? blocks : ops::scale(backend, blocks, {}, signs_);
}

Tensor Rotation::apply_core(Backend& backend, const Tensor& blocks, bool transposed) const {
  if (!core_) return ops::hadamard(backend, blocks, size_);
  Tensor out = backend.empty(DType::kF32, blocks.shape());
  const int64_t order = core_->order;
  if (order == size_) {
    backend.gemm(blocks, core(), {.transpose_b = transposed}, out);
    return out;
  }
  // After a transpose, all the values that one entry of the core multiplies lie in one row.
  const Shape runs = {order, size_ / order * blocks.rows()};
  const Tensor by_row = ops::transpose(backend, ops::hadamard(backend, blocks, size_ / order));
  backend.gemm(core(), by_row.reshape(runs), {.transpose_a = !transposed}, out.reshape(runs));
  return ops::transpose(backend, out.reshape(by_row.shape()));
}

Tensor Rotation::operator()(Backend& backend, const Tensor& x, bool transposed) const {
  BURNISH_ASSERT(x.dtype() == DType::kF32 && x.columns() % size_ == 0);
  const Tensor whole = ops::contiguous(backend, x);
  const Tensor blocks = whole.reshape({element_count(x.shape()) / size_, size_});
  return (transposed ? apply_signs(backend, apply_core(backend, blocks, true))
                     : apply_core(backend, apply_signs(backend, blocks), false))
      .reshape(x.shape());
}

}  // namespace burnish
