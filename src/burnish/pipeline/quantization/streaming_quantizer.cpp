#include "pipeline/quantization/streaming_quantizer.h"

#include "base/error.h"
#include "execution/slab_passes.h"
#include "model/cost.h"
#include "model/memory.h"
#include "pipeline/quantization/set_quantizer.h"
#include "pipeline/resume/chunks.h"

namespace burnish {
namespace {

using Sets = std::span<const Plan::Set* const>;

int64_t elements_of(const Plan::Set& set) {
  return sum_over(set.layers, [](auto& one) { return one.target.rows * one.target.columns; });
}

bool needs_ranges(const Plan::Set& set) {
  return set.method && set.encoding().weights.spans_rows();
}

// A set is read whole if one scale depends on a search over all its rows, to avoid searching twice.
bool is_read_whole(const Plan::Set& set) { return needs_ranges(set) && set.method->weights.search; }

// The cost of a set's range search, beyond one pass over its weights.
double search_cost(const Plan::Set& set) {
  if (!set.method || !set.method->weights.search) return 0;
  const int64_t trials = elements_of(set) * std::ssize(set.method->weights.search->factors);
  return cost::kTrial * static_cast<double>(trials);
}

int64_t unit_of(const Plan::Layer& layer) {
  return std::lcm(layer.source.slab_unit(), slab_unit(layer.target));
}

template <typename Result, typename Run>
SlabPass<Result> pass_over(const Plan::Layer& layer, Run run) {
  return {layer.target.rows, layer.target.columns, unit_of(layer), run};
}

class StreamingQuantizer {
 public:
  StreamingQuantizer(Context& context, const StoredWeights& source, LayerOutput output)
      : context_(context), source_(source), output_(output) {}

  void quantize(Sets sets) {
    const std::vector<Range> ranges = measure_ranges(sets);
    auto next_range = ranges.begin();
    std::vector<SlabPass<Difference>> passes;
    for (const Plan::Set* set : sets) {
      const std::vector<Plan::Layer>& layers = set->layers;
      std::vector<Range> shared(layers.size());
      if (needs_ranges(*set)) {
        for (Range& range : shared) range = *next_range++;
        shared = share_ranges(shared, layers[0].target.scheme(), set->method->algorithm->is_own());
      }
      for (size_t i = 0; i < layers.size(); ++i) {
        passes.push_back(pass_over<Difference>(
            layers[i],
            [this, set, &layer = layers[i], whole = shared[i]](int64_t begin, int64_t end) {
              return quantize_slab(*set, layer, whole, begin, end);
            }));
      }
    }
    const std::vector<Difference> errors =
        run_slab_passes(context_.log, passes, context_.backend.sizes());
    auto error = errors.begin();
    for (const Plan::Set* set : sets) {
      context_.log.advance(search_cost(*set));
      for (const Plan::Layer& layer : set->layers)
        report_layer(context_, source_, layer, *error++, output_.errors);
    }
  }

  void quantize_whole(const Plan::Set& set) {
    std::vector<Linear> linears(set.layers.size());
    std::vector<Linear*> pointers;
    for (const Plan::Layer& layer : set.layers) {
      Linear& linear = *pointers.emplace_back(&linears[pointers.size()]);
      linear.weight = layer.source.read(context_.backend, source_, 0, layer.source.rows());
    }
    SetQuantizer quantizer(context_, source_, set, pointers, output_);
    quantizer.solve({}, nullptr);
    context_.log.advance(2 * slab_pass_cost(elements_of(set)) + search_cost(set));
  }

  void repack(Sets sets) {
    std::vector<SlabPass<Done>> passes;
    for (const Plan::Set* set : sets) {
      for (const Plan::Layer& layer : set->layers) {
        for (const Side side : kSides) {
          const auto kept =
              load_quantizer(source_.checkpoint(), *layer.source.weight().layer, side);
          if (kept) store_quantizer(layer.target, side, *kept, output_.sink);
        }
        passes.push_back(pass_over<Done>(layer, [this, &layer](int64_t begin, int64_t end) {
          return repack_slab(layer, begin, end);
        }));
      }
    }
    run_slab_passes(context_.log, passes, context_.backend.sizes());
  }

 private:
  // Returns the range of each layer whose scales span several output channels.
  std::vector<Range> measure_ranges(Sets sets) {
    std::vector<SlabPass<Range>> passes;
    for (const Plan::Set* set : sets) {
      if (!needs_ranges(*set)) continue;
      for (const Plan::Layer& layer : set->layers) {
        passes.push_back(pass_over<Range>(layer, [this, &layer](int64_t begin, int64_t end) {
          return context_.backend.range(layer.source.read(context_.backend, source_, begin, end));
        }));
      }
    }
    return run_slab_passes(context_.log, passes, context_.backend.sizes());
  }

  Difference quantize_slab(const Plan::Set& set, const Plan::Layer& layer, Range whole,
                           int64_t begin, int64_t end) {
    Backend& backend = context_.backend;
    const Method& method = *set.method;
    const Scheme& scheme = layer.target.scheme();
    const Tensor slab = layer.source.read(backend, source_, begin, end);
    Log log;
    const QuantParams params = method.weights.search
                                   ? fit_scales(backend, {slab}, scheme, method.weights, {})[0]
                                   : fit_min_max(backend, slab, scheme, whole);
    const QuantizedWeight result = method.algorithm->quantize(
        backend, {layer.name, {slab}, {params}, set.allows_negative_scales()}, log)[0];
    BURNISH_ASSERT(log.warnings().empty());  // Only calibration data can cause a fallback.
    return backend.difference(slab, store_slab(backend, layer.target, begin, result, output_.sink));
  }

  Done repack_slab(const Plan::Layer& layer, int64_t begin, int64_t end) {
    const auto packed = std::get<PackedWeight>(
        source_.read_rows(context_.backend, layer.source.weight(), begin, end));
    const QuantizedWeight rows = ops::unpack(context_.backend, packed);
    if (const Grid& grid = rows.params.grid; packed.layout.bits > grid.bits) {
      Range range = context_.backend.range(rows.codes);
      if (!grid.symmetric) range += context_.backend.range(rows.params.zero_points);
      if (range.low < grid.min() || range.high > grid.max()) {
        throw InputError("{}: {} has codes from {} to {}, although its config says {} bits.",
                         source_.checkpoint().place(), layer.name, range.low, range.high,
                         grid.bits);
      }
    }
    layer.source.read(context_.backend, source_, begin, end);  // Throws if it cannot be decoded.
    store_slab(context_.backend, layer.target, begin, rows, output_.sink);
    return {};
  }

  Context& context_;
  const StoredWeights& source_;
  LayerOutput output_;
};

}  // namespace

void stream_layers(Job& job, const StoredWeights& source, const Plan& plan,
                   const TensorSink& sink) {
  std::vector<const Plan::Set*> streamed;
  for (const Plan::Set& set : plan.sets) {
    if (set.streamed) streamed.push_back(&set);
  }
  StreamingQuantizer quantizer(job, source, {sink, job.journal.state().rounding_errors});
  const auto size = [](const Plan::Set* set) { return elements_of(*set); };
  for_each_chunk(job, streamed, size, [&](Sets sets) {
    std::vector<const Plan::Set*> kept;
    std::vector<const Plan::Set*> whole;
    std::vector<const Plan::Set*> sliced;
    for (const Plan::Set* set : sets)
      (!set->method ? kept : (is_read_whole(*set) ? whole : sliced)).push_back(set);
    job.log.begin(kept.empty() ? "quantizing" : "repacking");
    quantizer.repack(kept);
    for (const Plan::Set* set : whole) quantizer.quantize_whole(*set);
    quantizer.quantize(sliced);
  });
}

double streaming_cost(const Plan& plan) {
  double total = 0;
  for (const Plan::Set& set : plan.sets) {
    if (!set.streamed) continue;
    total += slab_pass_cost(elements_of(set)) * (needs_ranges(set) ? 2 : 1) + search_cost(set);
  }
  return total;
}

// A set that is read whole holds its weights, their codes and the packed codes.
int64_t streaming_memory(const Plan& plan) {
  int64_t most = 0;
  for (const Plan::Set& set : plan.sets) {
    if (!set.streamed) continue;
    if (is_read_whole(set))
      most = std::max(most, elements_of(set) * (size_of(set.layers[0].target.dtype) + 2));
    // A scale search also holds a float32 copy.
    const int64_t copies = set.method && set.method->algorithm->searches_scales ? 2 : 1;
    for (const Plan::Layer& layer : set.layers)
      most = std::max(most, copies * memory::slabs(layer.source, unit_of(layer)));
  }
  for (const Plan::Decoded& matrix : plan.decoded)
    most = std::max(most, memory::slabs(matrix.source, matrix.source.slab_unit()));
  return most;
}

}  // namespace burnish
