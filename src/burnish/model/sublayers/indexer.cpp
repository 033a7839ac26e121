#include "model/sublayers/indexer.h"

#include <numeric>

#include "base/threads.h"

namespace burnish {
namespace {

// Writes the indices of the best blocks. Each has `block` scores, except perhaps the last.
void choose_blocks(const KeyChoice& choice, int64_t block, std::span<const float> scores,
                   float* out) {
  std::vector<float> best(ceil_div(std::ssize(scores), block), -INFINITY);
  for (size_t key = 0; key < scores.size(); ++key)
    best[key / block] = std::fmax(best[key / block], scores[key]);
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
        key_norm_(parameters.norm(backend, spec.key_norm)) {
    if (spec.pooling) pooling_.emplace(backend, parameters, *spec.pooling);
    if (!spec.gate_weight.empty()) gate_weight_ = parameters.tensor(backend, spec.gate_weight);
  }

  void operator()(const BlockContext& taped, SublayerState& state) const {
    Backend& backend = taped.compute.backend;
    const BlockContext context{backend, taped.batch};
    const std::vector<Tensor> outputs =
        state.take(spec_.projections.size() + (spec_.query_up ? 1 : 0));
    const std::vector<Tensor> keys = keys_of_segments(context, outputs, state.input);
    if (!choice_.applies_to(context.batch)) return;
    Tensor queries = ops::contiguous(backend, pick(backend, outputs, spec_.queries));
    if (query_norm_) queries = (*query_norm_)(backend, queries);
    if (spec_.rotary) queries = (*spec_.rotary)(context, queries);
    const Tensor weights = spec_.head_weights ? pick(backend, outputs, *spec_.head_weights)
                                              : ops::ones(backend, {queries.rows(), heads()});
    state.chosen_keys = Tensor(DType::kF32, {queries.rows(), choice_.indices()});
    std::ranges::fill(state.chosen_keys.bytes(), std::byte{0});
    auto own_keys = keys.begin();
    for (const auto& [segment, rows] : context.batch.segment_rows()) {
      const int64_t length = segment.position + rows.size();
      const int64_t step =
          std::max<int64_t>(backend.sizes().logit_values() / 4 * rate() / (heads() * length), 1);
      for (int64_t first = std::max(segment.position, choice_.keys()); first < length;
           first += step) {
        const int64_t end = std::min(first + step, length);
        const auto own = [at = Interval{first, end}.plus(rows.begin - segment.position)](
                             const Tensor& x) { return x.slice_rows(at.begin, at.end); };
        const Tensor visible = own_keys->slice_rows(0, end / rate());
        choose(score(backend, own(queries), visible, own(weights)).host(), first,
               own(state.chosen_keys));
      }
      ++own_keys;
    }
  }

 private:
  [[nodiscard]] int64_t rate() const { return pooling_ ? spec_.pooling->rate : 1; }
  [[nodiscard]] int64_t heads() const {
    return spec_.queries.width() / (pooling_ ? spec_.pooling->width : spec_.keys.width());
  }

  // Returns each segment's keys from position 0 on.
  [[nodiscard]] std::vector<Tensor> keys_of_segments(const BlockContext& context,
                                                     const std::vector<Tensor>& outputs,
                                                     const Tensor& input) const {
    Backend& backend = context.compute.backend;
    Tensor keys = pick(backend, outputs, spec_.keys);
    if (key_norm_) keys = (*key_norm_)(backend, keys);
    if (gate_weight_.defined())
      return (*pooling_)(context, keys, ops::linear(backend, input, gate_weight_, {}));
    if (pooling_)
      return (*pooling_)(context, keys,
                         spec_.gates ? pick(backend, outputs, *spec_.gates) : Tensor());
    if (spec_.rotary) keys = (*spec_.rotary)(context, keys);
    std::vector<Tensor> result;
    for (const auto& [segment, rows] : context.batch.segment_rows()) {
      Tensor& own = result.emplace_back(keys.slice_rows(rows.begin, rows.end));
      if (segment.cache != nullptr)
        own = segment.cache->extend(backend, spec_.projections[0].name, segment.position, own);
    }
    return result;
  }

  // Returns [queries * sets, keys]. The models' constant factors do not change the order of the
  // scores, and are left out. Scores near the cut decide which keys count, so they are not rounded.
  [[nodiscard]] Tensor score(Backend& backend, const Tensor& queries, const Tensor& keys,
                             const Tensor& weights) const {
    const int64_t count = queries.rows();
    Tensor products = backend.empty(DType::kF32, {count * heads(), keys.rows()});
    backend.gemm(queries.reshape({count * heads(), keys.columns()}), keys, {.transpose_b = true},
                 products);
    if (!spec_.sums_heads) return products;
    products = ops::activate(backend, Activation::kRelu, products, {});
    return ops::mix_runs(backend, keys.rows(), weights,
                         products.reshape({count, heads() * keys.rows()}));
  }

  // The first query has the position `first`. Like routing, the choice is made on the host.
  void choose(const Tensor& scores, int64_t first, const Tensor& chosen) const {
    parallel_for(scores.rows(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t query = row / choice_.sets;
        const int64_t tokens = first + query + 1;
        const int64_t complete = tokens / rate();
        float* out = chosen.row<float>(query) + row % choice_.sets * choice_.count;
        choose_blocks(choice_, choice_.block / rate(),
                      {scores.row<float>(row), static_cast<size_t>(complete)}, out);
        if (choice_.adds_tail)
          out[choice_.count] = tokens % rate() > 0 ? static_cast<float>(complete) : out[0];
      }
    });
  }

  const IndexerSpec& spec_;
  KeyChoice choice_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
  std::optional<KeyPooling> pooling_;
  Tensor gate_weight_;
};

}  // namespace

void IndexerSpec::outline(Outline& outline, const KeyChoice& choice, const NormSpec& latent_norm,
                          size_t latent) const {
  // The head weights have their own stage, since FP8 releases leave only that layer dense.
  const auto end = projections.end() - (head_weights ? 1 : 0);
  outline.read_input({projections.begin(), end}).spec.role = StageSpec::kRouter;
  if (head_weights) outline.read_input({*end}).spec.role = StageSpec::kRouter;
  if (query_up) outline.read_norm(latent_norm, *query_up, latent).spec.role = StageSpec::kRouter;
  for (const NormSpec& norm : present({query_norm, key_norm})) outline.norms.push_back(norm);
  if (pooling) pooling->outline(outline);
  if (!gate_weight.empty()) {
    outline.add_tensor(gate_weight, {keys.width(), projections[0].inputs});
    outline.keep_input_unscaled();
  }
  StageOutline& last = outline.stages.back();
  last.load = [this, choice, earlier = last.load](Backend& backend, const Parameters& parameters,
                                                  Stage& loaded) {
    if (earlier) earlier(backend, parameters, loaded);
    loaded.finish = Indexer(backend, parameters, *this, choice);
  };
}

}  // namespace burnish
