#include "backend/cuda/products.h"

namespace burnish::cuda {
namespace {

// BF16 matrices whose sum approximates a matrix, with the largest first.
using Terms = std::vector<Tensor>;

// The cache is installed as the deleter of a tensor's storage, so it lives as long as the tensor
// and its slices.
struct CastCache {
  void operator()(std::byte* /*address*/) { *this = {}; }

  [[nodiscard]] bool is_of(const Tensor& x) const {
    return x.storage().get() == whole.storage().get() && x.shape() == whole.shape() &&
           x.stride() == whole.stride();
  }

  Tensor whole;
  Terms terms;
};

Terms split(Call& call, const Weight& weight, int count) {
  const auto* dense = std::get_if<Tensor>(&weight);
  if (CastCache* cache = dense != nullptr ? std::get_deleter<CastCache>(dense->storage()) : nullptr;
      cache != nullptr && cache->is_of(*dense)) {
    if (std::ssize(cache->terms) != count) cache->terms = split(call, cache->whole, count);
    return cache->terms;
  }
  if (dense != nullptr && dense->dtype() == DType::kBF16) return {call.reading(*dense)};
  if (dense == nullptr && std::get<PackedWeight>(weight).params.decoded_type() == DType::kBF16)
    count = 1;
  const int64_t rows = output_width(weight);
  const int64_t columns = input_width(weight);
  Terms terms;
  for (int i = 0; i < count; ++i) {
    // cuBLAS's fastest kernels need rows that are aligned to 16 bytes.
    terms.push_back(
        call.gpu().empty(DType::kBF16, {rows, round_up(columns, 8)}).slice_columns(0, columns));
  }
  decode(call, weight, terms[0], count > 1 ? terms[1] : Tensor());
  return terms;
}

Terms columns_of(Terms terms, int64_t begin, int64_t end) {
  for (Tensor& term : terms) term = term.slice_columns(begin, end);
  return terms;
}

Tensor sums_of(Call& call, const Tensor& c, GemmOptions options) {
  return options.accumulate ? call.updating(c) : call.writing(c);
}

// The small products come first, or the sum would round them away.
void multiply(Gpu& gpu, const Terms& a, const Terms& b, GemmOptions options, const Tensor& c) {
  for (const auto& [i, j] : {std::pair<size_t, size_t>{1, 0}, {0, 1}, {0, 0}}) {
    if (i >= a.size() || j >= b.size()) continue;
    gpu.gemm(std::array{Product{a[i], b[j], c}}, options);
    options.accumulate = true;
  }
}

}  // namespace

Tensor with_cast_cache(const Tensor& x) {
  if (std::get_deleter<CastCache>(x.storage()) != nullptr) return x;
  return x.over({x.storage().get(), CastCache{x}}, x.device());
}

void decode(Call& call, const Weight& weight, const Tensor& out, const Tensor& rest) {
  const auto run = [&]<typename Arguments>(Arguments /*type*/) {
    call.run(
        Arguments{{out.rows(), out.columns()}, call.weight(weight), call.out(out), call.out(rest)});
  };
  std::holds_alternative<PackedWeight>(weight) ? run(Decode<true>()) : run(Decode<false>());
}

// A product that asks for kFloat32 is a true F32 GEMM. The sweep and the rotations depend on that,
// and take a small share of the time. Splitting the operands of a thin product would take longer
// than multiplying them, so it runs in TF32 instead of one term, and in F32 instead of two.
void gemm(Call& call, int terms, const Product& product, GemmOptions options) {
  constexpr int64_t kThin = 256;
  const auto& [a, b, c] = product;
  const bool thin = std::min({a.rows(), a.columns(), b.rows(), b.columns()}) <= kThin;
  if (options.compute_type != ComputeType::kFloat32 && !thin) {
    return multiply(call.gpu(), split(call, a, terms), split(call, b, terms), options,
                    sums_of(call, c, options));
  }
  if (terms > 1) options.compute_type = ComputeType::kFloat32;
  gemm_each(call, std::span(&product, 1), options);
}

void gemm_each(Call& call, std::span<const Product> products, GemmOptions options) {
  std::vector<Product> there;
  for (const auto& [a, b, c] : products)
    there.push_back({call.reading(a), call.reading(b), sums_of(call, c, options)});
  call.gpu().gemm(there, options);
}

void linear(Call& call, int terms, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out) {
  if (x.rows() <= NarrowLinear::kMaxTokens) {
    return call.run(NarrowLinear{
        {out.columns(), kWarp}, call.in(x), call.weight(weight), call.in(bias), call.out(out)});
  }
  const Tensor sums = call.writing(out);
  if (bias.defined()) {
    Matrix repeated = call.in(bias);
    repeated.stride = 0;
    call.run(Gather{{out.rows(), out.row_bytes()}, repeated, nullptr, call.out(sums)});
  }
  multiply(call.gpu(), split(call, x, terms), split(call, weight, terms),
           {.transpose_b = true, .accumulate = bias.defined()}, sums);
}

// cuBLAS has no SYRK for BF16, so the triangle is cut into strips of rows. Shorter strips would
// waste less work above the diagonal, but would leave SMs idle.
void syrk(Call& call, int terms, const Tensor& x, const Tensor& sum) {
  constexpr int64_t kStrip = 2048;
  const Terms parts = split(call, x, terms);
  const Tensor sums = call.updating(sum);
  for (int64_t begin = 0; begin < x.columns(); begin += kStrip) {
    const int64_t end = std::min(begin + kStrip, x.columns());
    multiply(call.gpu(), columns_of(parts, begin, end), columns_of(parts, 0, end),
             {.transpose_a = true, .accumulate = true},
             sums.slice_rows(begin, end).slice_columns(0, end));
  }
}

}  // namespace burnish::cuda
