#include "model/sublayers/ngram_embedding.h"

#include "model/sublayers/hyper_connections.h"

namespace burnish {
namespace {

constexpr const char* kMultipliers = "ple_embedding.layer_multipliers";
constexpr const char* kSizes = "ple_embedding.ngram_heads_vocab_sizes";
constexpr const char* kOffsets = "ple_embedding.ngram_heads_offsets";
constexpr std::array kNorms = {"norm_key.weight", "norm_query.weight", "norm_conv.weight"};

// Computes the input of the two layers: the rows of the table that each token selects.
class NgramLookup {
 public:
  NgramLookup(const Parameters& parameters, const NgramEmbeddingSpec& spec)
      : spec_(spec),
        parameters_(parameters),
        multipliers_(parameters.integers(spec.module + kMultipliers, {0, INT64_MAX})),
        sizes_(parameters.integers(spec.module + kSizes, {1, spec.rows + 1})),
        offsets_(parameters.integers(spec.module + kOffsets, {0, spec.rows})) {
    for (size_t i = 0; i < sizes_.size(); ++i) {
      if (offsets_[i] + sizes_[i] > spec.rows)
        throw InputError("{}: `{}{}` reaches past the {} rows that the config gives its table.",
                         parameters.checkpoint().place(), spec.module, kSizes, spec.rows);
    }
  }

  Tensor operator()(const BlockContext& context, SublayerState& /*state*/) const {
    std::vector<int64_t> rows;
    for (const Segment& segment : context.batch.segments) add_rows(segment, rows);
    // Each shard is read once, and the rows are then put back in order.
    std::map<int64_t, std::vector<int32_t>> places;
    for (int32_t i = 0; i < std::ssize(rows); ++i) places[rows[i] / spec_.shard_rows].push_back(i);
    std::vector<Tensor> parts;
    std::vector<int32_t> order(rows.size());
    int32_t next = 0;
    for (const auto& [shard, own] : places) {
      std::vector<int32_t> indices;
      for (const int32_t place : own) {
        indices.push_back(static_cast<int32_t>(rows[place] % spec_.shard_rows));
        order[place] = next++;
      }
      parts.push_back(parameters_.embedding_rows(context.compute, spec_.shards[shard], indices));
    }
    return ops::gather_rows(context.compute, ops::join_rows(context.compute, parts), order)
        .reshape({context.batch.hidden.rows(), spec_.keys.inputs});
  }

 private:
  void add_rows(const Segment& segment, std::vector<int64_t>& rows) const {
    std::vector<int32_t> uncached;
    std::vector<int32_t>& recent =  // The latest id comes first.
        segment.cache != nullptr ? segment.cache->state(spec_.module).ids : uncached;
    if (segment.position == 0) recent.assign(spec_.longest - 1, spec_.eos);
    for (const int32_t id : segment.ids) {
      uint64_t hash = static_cast<uint64_t>(id) * multipliers_[0];
      for (int64_t back = 1; back < spec_.longest; ++back) {
        hash ^= static_cast<uint64_t>(recent[back - 1]) * multipliers_[back];
        for (int64_t head = (back - 1) * spec_.heads; head < back * spec_.heads; ++head)
          rows.push_back(offsets_[head] + static_cast<int64_t>(hash % sizes_[head]));
      }
      std::shift_right(recent.begin(), recent.end(), 1);
      std::fill_n(recent.begin(), id == spec_.eos ? recent.size() : 1, id);
    }
  }

  const NgramEmbeddingSpec& spec_;
  const Parameters& parameters_;
  std::vector<int64_t> multipliers_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> offsets_;
};

// Replaces the outputs of the two layers with the sublayer's output.
class NgramGate {
 public:
  NgramGate(Backend& backend, const Parameters& parameters, const NgramEmbeddingSpec& spec)
      : spec_(spec), convolution_(backend, parameters, spec.module, spec.convolution) {
    for (const char* norm : kNorms)
      gains_.push_back(parameters.tensor(backend, spec.module + norm));
  }

  void operator()(const BlockContext& context, SublayerState& state) const {
    const ComputeContext& compute = context.compute;
    const std::vector<Tensor> outputs = state.take(2);
    const int64_t width = spec_.values.outputs;
    const Shape by_token = {state.input.rows(), spec_.keys.outputs / width};
    const Shape by_stream = {element_count(by_token), width};
    const auto normalize = [&](const Tensor& x, size_t norm) {
      return normalize_streams(compute, width, spec_.epsilon, x, gains_[norm]);
    };
    Tensor gates = ops::dot_runs(compute, width, normalize(outputs[0], 0).reshape(by_stream),
                                 normalize(state.input, 1).reshape(by_stream));
    gates = ops::scale(compute, gates.reshape(by_token), 1 / std::sqrt(static_cast<float>(width)));
    gates = ops::activate(compute, {Activation::kSignedRoot, 1e-6F}, gates, {});
    gates = ops::activate(compute, Activation::kSigmoid, gates, {});
    const Tensor gated = ops::mix_runs(compute, width, gates, outputs[1]);
    state.outputs.push_back(ops::add(compute, gated, convolution_(context, normalize(gated, 2))));
  }

 private:
  const NgramEmbeddingSpec& spec_;
  Convolution convolution_;
  std::vector<Tensor> gains_;  // In the order of kNorms.
};

}  // namespace

void NgramEmbeddingSpec::outline(Outline& outline) const {
  convolution.outline(outline);
  for (const char* norm : kNorms) outline.add_tensor(module + norm, {keys.outputs});
  outline.integer_tensors.push_back({module + kMultipliers, DType::kI64, {longest}});
  for (const char* name : {kSizes, kOffsets})
    outline.integer_tensors.push_back({module + name, DType::kI64, {(longest - 1) * heads}});
  outline.add_stage({keys, values}).load = [this](Backend& backend, const Parameters& parameters,
                                                  Stage& stage) {
    stage.prepare = NgramLookup(parameters, *this);
    stage.finish = NgramGate(backend, parameters, *this);
  };
  outline.sublayers.back().result = [](const BlockContext&, SublayerState& state) {
    return state.take(1)[0];
  };
}

}  // namespace burnish
