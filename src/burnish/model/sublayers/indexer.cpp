#include "model/sublayers/indexer.h"

#include <numeric>

#include "base/threads.h"
#include "model/layers/outline.h"

namespace burnish {
namespace {

// Writes the indices of the best blocks, given the scores of the keys up to the query's own.
void choose_blocks(const KeyChoice& choice, std::span<const float> scores, float* out) {
  std::vector<float> best(ceil_div(std::ssize(scores), choice.block), -INFINITY);
  for (size_t key = 0; key < scores.size(); ++key)
    best[key / choice.block] = std::fmax(best[key / choice.block], scores[key]);
  std::fill_n(best.rbegin(), std::min(choice.local_blocks, std::ssize(best)), INFINITY);
  std::vector<int32_t> order(best.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::nth_element(order, order.begin() + choice.count, [&](int32_t a, int32_t b) {
    return best[a] > best[b] || (best[a] == best[b] && a < b);
  });
  std::copy_n(order.begin(), choice.count, out);
}

class Indexer {
 public:
  Indexer(Backend& backend, const Parameters& parameters, const IndexerSpec& spec,
          const KeyChoice& choice)
      : spec_(spec),
        choice_(choice),
        query_norm_(parameters.norm(backend, spec.query_norm)),
        key_norm_(parameters.norm(backend, spec.key_norm)) {}

  void operator()(const BlockContext& context, SublayerState& state) const {
    Backend& backend = context.compute.backend;
    const std::vector<Tensor> outputs = state.take(spec_.head_weights ? 3 : 2);
    const auto rotate = [&](const Tensor& x) {
      const auto& [table, shape] = spec_.rotary;
      return ops::rotate(backend, shape, x,
                         context.batch.rotation.slice_columns(table.begin, table.end));
    };
    const Tensor all_keys = rotate(key_norm_(backend, outputs[0]));
    Tensor queries;
    if (choice_.applies_to(context.batch)) {
      queries = rotate(query_norm_ ? (*query_norm_)(backend, outputs.back()) : outputs.back());
      state.chosen_keys = Tensor(DType::kF32, {queries.rows(), choice_.sets * choice_.count});
      std::ranges::fill(state.chosen_keys.bytes(), std::byte{0});
    }
    for (const auto& [segment, rows] : context.batch.segment_rows()) {
      Tensor keys = all_keys.slice_rows(rows.begin, rows.end);
      if (segment.cache != nullptr)
        keys = segment.cache->extend(backend, spec_.keys.name, segment.position, {keys, keys}).keys;
      const int64_t step =
          std::max<int64_t>(backend.sizes().logit_values() / 4 / (heads() * keys.rows()), 1);
      for (int64_t first = std::max(segment.position, choice_.keys()); first < keys.rows();
           first += step) {
        const int64_t end = std::min(first + step, keys.rows());
        const auto own = [at = Interval{first, end}.plus(rows.begin - segment.position)](
                             const Tensor& x) { return x.slice_rows(at.begin, at.end); };
        choose(score(backend, own(queries), keys.slice_rows(0, end), own(outputs[1])).host(),
               own(state.chosen_keys));
      }
    }
  }

 private:
  [[nodiscard]] int64_t heads() const { return spec_.queries.outputs / spec_.keys.outputs; }

  // Returns [queries * sets, keys]. The models' constant factors do not change the order of the
  // scores, and are left out. Scores near the cut decide which keys count, so they are not rounded.
  [[nodiscard]] Tensor score(Backend& backend, const Tensor& queries, const Tensor& keys,
                             const Tensor& weights) const {
    const int64_t count = queries.rows();
    Tensor products = backend.empty(DType::kF32, {count * heads(), keys.rows()});
    backend.gemm(queries.reshape({count * heads(), keys.columns()}), keys, {.transpose_b = true},
                 products);
    if (!spec_.head_weights) return products;
    products = ops::activate(backend, Activation::kRelu, products, {});
    Tensor scores = backend.empty(DType::kF32, {count, keys.rows()});
    std::vector<Product> sums;
    for (int64_t i = 0; i < count; ++i) {
      sums.push_back({weights.slice_rows(i, i + 1),
                      products.slice_rows(i * heads(), (i + 1) * heads()),
                      scores.slice_rows(i, i + 1)});
    }
    backend.gemm_each(sums, {});
    return scores;
  }

  // The queries are the last positions of the keys. Like routing, the choice is made on the host.
  void choose(const Tensor& scores, const Tensor& chosen) const {
    parallel_for(scores.rows(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t query = row / choice_.sets;
        const auto visible = static_cast<size_t>(scores.columns() - chosen.rows() + query + 1);
        choose_blocks(choice_, {scores.row<float>(row), visible},
                      chosen.row<float>(query) + row % choice_.sets * choice_.count);
      }
    });
  }

  const IndexerSpec& spec_;
  KeyChoice choice_;
  std::optional<Norm> query_norm_;
  Norm key_norm_;
};

}  // namespace

void IndexerSpec::finish_in(StageOutline& stage, const KeyChoice& choice, Outline& outline) const {
  for (const NormSpec& norm : present<NormSpec>({query_norm, key_norm}))
    outline.norms.push_back(norm);
  stage.spec.role = StageSpec::kRouter;
  stage.load = [this, choice, earlier = stage.load](Backend& backend, const Parameters& parameters,
                                                    Stage& loaded) {
    if (earlier) earlier(backend, parameters, loaded);
    loaded.finish = Indexer(backend, parameters, *this, choice);
  };
}

}  // namespace burnish
