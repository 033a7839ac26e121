// Implements Backend by launching kernels through the Gpu interface. It includes no CUDA header.

#include "backend/cuda/products.h"
#include "backend/self_check.h"
#include "base/error.h"

namespace burnish::cuda {
namespace {

void require_narrow_heads(int64_t width) {
  if (width <= kMaxHeadDim) return;
  throw InputError(
      "The model's linear attention heads have {} dimensions, and the GPU kernels support up to "
      "{}. Use "
      "--device cpu.",
      width, kMaxHeadDim);
}

template <int Width>
void attend(Call& call, int terms, const AttentionShape& shape,
            std::span<const AttentionTile> tiles) {
  const auto run = [&](auto kernel) {
    kernel = {call.in(tiles),
              Divisor(shape.kv_heads),
              Divisor(shape.heads / shape.kv_heads),
              static_cast<int>(shape.head_dim),
              static_cast<int>(std::min<int64_t>(shape.window, INT32_MAX)),
              shape.scale,
              shape.cap,
              call.in<HeadBias>(shape.biases)};
    call.run(kernel, std::ssize(tiles) * shape.kv_heads);
  };
  terms == 1 ? run(Attend<Width, 1>{}) : run(Attend<Width, 2>{});
}

class CudaBackend final : public Backend {
 public:
  // The kFloat32 back end owns its BF16 variant, and passes itself to it as `float32`.
  explicit CudaBackend(std::shared_ptr<Gpu> gpu, CudaBackend* float32 = nullptr)
      : gpu_(std::move(gpu)),
        terms_(bf16_terms(float32 != nullptr ? ComputeType::kBFloat16 : ComputeType::kFloat32)),
        float32_(float32 != nullptr ? float32 : this) {
    if (float32 == nullptr) bfloat16_ = std::make_unique<CudaBackend>(gpu_, this);
  }

  [[nodiscard]] std::string description() const override { return gpu_->name(); }

  Tensor empty(DType dtype, const Shape& shape) override { return gpu_->empty(dtype, shape); }

  // The sizes are the same on every GPU, so that results do not depend on its memory.
  [[nodiscard]] WorkSizes sizes() const override {
    return {.batch_tokens = 8192,
            .sweep_rows = 8192,
            .queued_elements = 128 << 20,
            .slab_elements = 2 << 20,
            .attention_rows = 1024,
            .attention_head_dim = kMaxHeadDim};
  }

  Backend& with_compute_type(ComputeType type) override {
    return bf16_terms(type) == 1 ? *float32_->bfloat16_ : *float32_;
  }
  SparseBackend& sparse() override { return *sparse_; }
  TrainingBackend& training() override { return *training_; }

  [[nodiscard]] std::optional<int64_t> device_memory() const override { return gpu_->free_bytes(); }
  Tensor staging(DType dtype, const Shape& shape) override { return gpu_->staging(dtype, shape); }
  Tensor upload(const Tensor& x) override {
    return is_resident(x) ? x : Call(*gpu_).reading(x.host());
  }
  Tensor spill(const Tensor& x) override { return is_resident(x) ? gpu_->spill(x) : x; }
  Tensor with_cast_cache(const Tensor& x) override {
    return is_resident(x) ? cuda::with_cast_cache(x) : x;
  }
  void wait() override { gpu_->wait(); }
  CommunicatorSetup link(const Bootstrap& ranks) override { return gpu_->link(ranks); }

  void fill_zero(const Tensor& out) override { gather_rows({}, {}, out); }

  void copy(const Tensor& x, const Tensor& out) override { gather_rows(x, {}, out); }

  void transpose(const Tensor& x, const Tensor& out) override {
    Call call(*gpu_);
    const Shape tiles =
        GroupShape{Transpose::kTile, Transpose::kTile}.count_in(x.rows(), x.columns());
    call.run(Transpose{Divisor(tiles[1]), call.in(x), call.out(out)}, element_count(tiles));
  }

  void gather_rows(const Tensor& x, std::span<const int32_t> rows, const Tensor& out) override {
    Call call(*gpu_);
    call.run(Gather{{out.rows(), out.row_bytes()}, call.in(x), call.in(rows), call.out(out)});
  }

  void decode(const Weight& weight, const Tensor& out) override {
    Call call(*gpu_);
    cuda::decode(call, weight, out);
  }

  std::optional<int64_t> find_non_finite(const Tensor& x) override {
    Call call(*gpu_);
    const int64_t index = call.total(FindNonFinite{chunks_of<8>(x), call.in(x)}).index;
    return index == First().index ? std::nullopt : std::optional(index);
  }

  void gemm(const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c) override {
    Call call(*gpu_);
    cuda::gemm(call, terms_, {a, b, c}, options);
  }

  void gemm_each(std::span<const Product> products, GemmOptions options) override {
    Call call(*gpu_);
    cuda::gemm_each(call, products, options);
  }

  void linear(const Tensor& x, const Weight& weight, const Tensor& bias,
              const Tensor& out) override {
    Call call(*gpu_);
    cuda::linear(call, terms_, x, weight, bias, out);
  }

  void syrk(const Tensor& x, const Tensor& sum) override {
    Call call(*gpu_);
    cuda::syrk(call, terms_, x, sum);
  }

  bool cholesky(const Tensor& a) override {
    Call call(*gpu_);
    const Tensor factor = call.updating(a);
    if (!gpu_->cholesky(factor)) return false;
    const std::vector<float> roots = diagonal(factor);
    return std::all_of(roots.begin(), roots.end(), [](float root) { return root > 0; });
  }

  std::vector<float> diagonal(const Tensor& a) override {
    const Tensor column = gpu_->empty(DType::kF32, {a.rows(), 1});
    Call call(*gpu_);
    Matrix slanted = call.in(a);
    slanted.stride += sizeof(float);
    call.run(Gather{{a.rows(), sizeof(float)}, slanted, nullptr, call.out(column)});
    const Tensor copy = column.host();
    return {copy.row<float>(0), copy.row<float>(a.rows())};
  }

  void reorder_symmetric(const Tensor& a, std::span<const int32_t> order,
                         std::span<const float> diagonal, const Tensor& out) override {
    Call call(*gpu_);
    call.run(ReorderSymmetric{chunks_of<4>(a), call.in(a), call.in(order), call.in(diagonal),
                              call.out(out)});
  }

  double trace_product(const Tensor& a, const Tensor& b) override {
    Call call(*gpu_);
    return call.total(TraceProduct{chunks_of<4>(a), call.in(a), call.in(b)});
  }

  void scale(const Tensor& x, std::span<const float> rows, std::span<const float> columns,
             const Tensor& out) override {
    Call call(*gpu_);
    call.run(Scale{chunks_of<4>(x), call.in(x), call.in(rows), call.in(columns), call.out(out)});
  }

  void hadamard(const Tensor& x, int64_t block, const Tensor& out) override {
    Call call(*gpu_);
    Butterflies rounds{.x = call.in(x),
                       .gap = 1,
                       .factor = static_cast<float>(1 / std::sqrt(block)),
                       .out = call.out(out)};
    do {
      rounds.radix = std::min(static_cast<int>(block) / rounds.gap, Butterflies::kMaxRadix);
      rounds.chunks = {x.rows(), x.columns() / rounds.radix};
      call.run(rounds);
      rounds = {.x = rounds.out, .gap = rounds.gap * rounds.radix, .factor = 1, .out = rounds.out};
    } while (rounds.gap < block);
  }

  // One thread for each column would be too few, so slices of rows are summarised first.
  void summarize_columns(const Tensor& x, const Tensor& out) override {
    constexpr int kSliceRows = 128;
    Call call(*gpu_);
    const int64_t slices = ceil_div(x.rows(), kSliceRows);
    const Tensor summaries = gpu_->empty(DType::kF32, {slices * kSummaryRows, x.columns()});
    const Matrix parts = call.out(summaries);
    call.run(SummarizeColumns{{slices, x.columns()}, call.in(x), kSliceRows, false, parts});
    call.run(SummarizeColumns{{1, x.columns()}, parts, parts.rows, true, call.out(out)});
  }

  Difference difference(const Weight& a, const Weight& b) override {
    Call call(*gpu_);
    return call.total(
        MeasureDifference{{output_width(a), input_width(a)}, call.weight(a), call.weight(b)});
  }

  void add(const Tensor& a, const Tensor& b, const Tensor& out) override {
    Call call(*gpu_);
    call.run(Add{chunks_of<4>(out), call.in(a), call.in(b), call.out(out)});
  }

  void normalize(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                 const Tensor& bias, const Tensor& out) override {
    Call call(*gpu_);
    const int64_t runs = x.columns() / gain.columns();
    call.run(Normalize{Teams::sharing(x.rows() * runs, gain.columns() / 4), Divisor(runs), kind,
                       epsilon, call.in(x), call.in(gain), call.in(bias), call.out(out)});
  }

  void activate(Activation activation, const Tensor& x, const Tensor& multiplier,
                const Tensor& out) override {
    Call call(*gpu_);
    call.run(Activate{chunks_of<4>(x), activation, call.in(x), call.in(multiplier), call.out(out)});
  }

  void rotate(const RotaryShape& shape, const Tensor& x, const Tensor& rotation,
              const Tensor& out) override {
    Call call(*gpu_);
    const int64_t heads = x.columns() / shape.head_dim;
    const Matrix from = call.in(x);
    const Matrix to = call.out(out);
    if (rotation.columns() < shape.head_dim)
      call.run(Gather{{out.rows(), out.row_bytes()}, from, nullptr, to});
    call.run(Rotate{{x.rows() * heads, rotation.columns() / 2},
                    Divisor(heads),
                    shape,
                    from,
                    call.in(rotation),
                    to});
  }

  void recurrence(const RecurrenceShape& shape,
                  std::span<const RecurrenceSequence> sequences) override {
    require_narrow_heads(shape.key_dim);
    Call call(*gpu_);
    for (const auto& [queries, keys, values, decays, strengths, state, out, residuals] :
         sequences) {
      call.run(Recurrence{{shape.value_heads * shape.value_dim, Recurrence::kLanes},
                          shape,
                          call.in(queries),
                          call.in(keys),
                          call.in(values),
                          call.in(decays),
                          call.in(strengths),
                          call.both(state),
                          call.out(out),
                          call.out(residuals)});
    }
  }

  void convolve(const Tensor& x, const Tensor& taps, const Tensor& bias,
                const Tensor& out) override {
    Call call(*gpu_);
    call.run(Convolve{chunks_of<4>(out), call.in(x), call.in(taps), call.in(bias), call.out(out)});
  }

  void mix_runs(int64_t width, const Tensor& weights, bool transposed, const Tensor& x,
                const Tensor& out) override {
    Call call(*gpu_);
    call.run(MixRuns{chunks_of<1>(out), Divisor(width), call.in(weights), transposed, call.in(x),
                     call.out(out)});
  }

  void dot_runs(int64_t width, const Tensor& a, const Tensor& b, const Tensor& out) override {
    Call call(*gpu_);
    call.run(DotRuns{Teams::sharing(out.rows() * out.columns(), width / 4), chunks_of<1>(out),
                     static_cast<int>(width), Divisor(b.columns() / width), call.in(a), call.in(b),
                     call.out(out)});
  }

  void reduce_runs(int64_t width, Reduction reduction, const Tensor& x,
                   const Tensor& out) override {
    Call call(*gpu_);
    call.run(ReduceRuns{{x.rows(), width}, reduction, call.in(x), call.out(out)});
  }

  void attention(const AttentionShape& shape,
                 std::span<const AttentionSequence> sequences) override {
    BURNISH_ASSERT(shape.head_dim <= kMaxHeadDim);
    Call call(*gpu_);
    std::vector<AttentionTile> tiles;
    for (const auto& [queries, keys, values, out, bidirectional] : sequences) {
      AttentionTile tile{call.in(queries), call.in(keys), call.in(values),
                         call.out(out),    bidirectional, 0};
      for (; tile.first_row < queries.rows() * shape.heads / shape.kv_heads;
           tile.first_row += AttentionTile::kRows)
        tiles.push_back(tile);
    }
    // Later rows attend to the most keys, so their tiles start first.
    std::sort(tiles.begin(), tiles.end(),
              [](const auto& a, const auto& b) { return a.first_row > b.first_row; });
    if (shape.head_dim <= 64) return attend<64>(call, terms_, shape, tiles);
    if (shape.head_dim <= 128) return attend<128>(call, terms_, shape, tiles);
    attend<kMaxHeadDim>(call, terms_, shape, tiles);
  }

  std::vector<TokenScore> score(const Tensor& logits, const Tensor& reference,
                                std::span<const int32_t> targets) override {
    Call call(*gpu_);
    return call.collect(Score{call.in(logits), call.in(reference), call.in(targets)},
                        &Score::scores, logits.rows());
  }

  std::vector<int32_t> sample(const Tensor& logits, float temperature,
                              std::span<const double> draws) override {
    Call call(*gpu_);
    return call.collect(SampleTokens{call.in(logits), temperature, call.in(draws)},
                        &SampleTokens::tokens, logits.rows());
  }

  Range range(const Tensor& x) override {
    Call call(*gpu_);
    return call.total(MeasureRange{chunks_of<8>(x), call.in(x)});
  }

  void min_max_params(const Tensor& x, const QuantParams& out) override {
    Call call(*gpu_);
    const bool whole = is_per_tensor(x, out.group_shape);
    const Tensor values = whole ? range_as_tensor(range(x), x.dtype()) : x;
    const GroupTeams tiling = group_teams(values, whole ? GroupShape() : out.group_shape);
    call.run(MinMaxParams{tiling, call.in(values), call.out(out)});
  }

  void search_ranges(const Tensor& x, Grid grid, GroupShape group_shape, const RangeSearch& search,
                     std::span<const float> importance, const Tensor& out) override {
    Call call(*gpu_);
    const ErrorMetric metric{grid, search.norm, search.by_magnitude, call.in(importance)};
    if (is_per_tensor(x, group_shape)) {
      const Tensor ends =
          range_as_tensor(search_whole(call, call.reading(x), metric, search), x.dtype());
      return call.run(Gather{{1, ends.row_bytes()}, call.in(ends), nullptr, call.out(out)});
    }
    const GroupTeams tiling = group_teams(x, group_shape);
    call.run(SearchRanges{tiling, call.in(x), metric, call.in(std::span(search.factors)),
                          static_cast<int>(search.factors.size()), search.expand, call.out(out)});
  }

  void search_scales(const ScaleSearch& search, const QuantParams& out) override {
    Call call(*gpu_);
    static_assert(ScaleTrials::kMaxCount <= kWarp);
    GroupTeams tiling = group_teams(search.weights, out.group_shape);
    tiling.teams = {tiling.teams.items, kWarp};
    call.run(SearchScales{tiling, search.trials, call.in(search.weights),
                          call.in(search.importance), call.in(search.corrections),
                          call.in(search.factor), call.out(out)});
  }

  void encode(const Tensor& x, const QuantParams& params, BitLayout layout,
              const Tensor& packed_codes) override {
    Call call(*gpu_);
    call.run(Encode{chunks_of<16>(x), call.in(x), call.in(params), layout, call.out(packed_codes)});
  }

  void fake_quantize(const Tensor& x, const QuantParams& params, const Tensor& out) override {
    Call call(*gpu_);
    call.run(FakeQuantize{chunks_of<8>(x), call.in(x), call.in(params), call.out(out)});
  }

  void pack(const Tensor& codes, BitLayout layout, const Tensor& packed_codes) override {
    Call call(*gpu_);
    call.run(Pack{chunks_of<16>(codes), call.in(codes), layout, call.out(packed_codes)});
  }

  void unpack(const Tensor& packed_codes, BitLayout layout, const Tensor& codes) override {
    Call call(*gpu_);
    call.run(Unpack{chunks_of<16>(codes), call.in(packed_codes), layout, call.out(codes)});
  }

  void tabulate(const QuantParams& params, int64_t first_row, const Tensor& scales,
                const Tensor& zero_points) override {
    Call call(*gpu_);
    call.run(Tabulate{chunks_of<1>(scales), call.in(params), static_cast<int>(first_row),
                      call.out(scales), call.out(zero_points)});
  }

  void sweep(std::span<const SweepBlock> blocks) override {
    Call call(*gpu_);
    std::vector<SweepProblem> problems;
    for (const SweepBlock& block : blocks) {
      problems.push_back({.weights = call.both(block.weights),
                          .corrections = call.in(block.corrections),
                          .factor = call.in(block.factor),
                          .scales = call.in(block.scales),
                          .zero_points = call.in(block.zero_points),
                          .groups = {},
                          .grid = block.grid,
                          .decoded_type = block.decoded_type,
                          .codes = call.out(block.codes),
                          .keeps_zeros = block.keeps_zeros});
      std::copy(block.groups.begin(), block.groups.end(), problems.back().groups.begin());
    }
    call.run_each_output(problems);
  }

 private:
  // Searches for the range of a tensor that is a single group, with one reduction for each
  // candidate.
  Range search_whole(Call& call, const Tensor& x, const ErrorMetric& metric,
                     const RangeSearch& search) {
    const ScaleFormat format(metric.grid);
    const Range whole = range(x);
    Range best = whole;
    double least = INFINITY;
    for (int64_t k = 0; k < std::ssize(search.factors); ++k) {
      const Range candidate = search.candidate(whole, k, x.dtype());
      const double error = call.total(MeasureCandidateError{
          chunks_of<16>(x), call.in(x), metric, format.decode(format.min_max(candidate, x.dtype())),
          whole.magnitude()});
      if (error < least) best = candidate;
      least = std::min(least, error);
    }
    return best;
  }

  [[nodiscard]] bool is_resident(const Tensor& x) const { return x.device() == gpu_.get(); }

  std::shared_ptr<Gpu> gpu_;
  int terms_;
  CudaBackend* float32_;
  std::unique_ptr<CudaBackend> bfloat16_;
  std::unique_ptr<SparseBackend> sparse_ = make_sparse_backend(*gpu_);
  std::unique_ptr<TrainingBackend> training_ = make_training_backend(*gpu_);
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Gpu> gpu) {
  return std::make_unique<CudaBackend>(std::move(gpu));
}

}  // namespace burnish::cuda

namespace burnish {

std::unique_ptr<Backend> make_cuda_backend(int local_rank) {
  std::unique_ptr<Backend> backend = cuda::make_backend(cuda::open_gpu(local_rank));
  static const std::optional<std::string> kDisagreement = find_disagreement(*backend);
  if (kDisagreement) {
    throw MachineError(
        "On {}, the kernel `{}` disagrees with the reference implementation, so its results "
        "cannot be trusted. Use --device cpu, and please report this.",
        backend->description(), *kDisagreement);
  }
  return backend;
}

}  // namespace burnish
