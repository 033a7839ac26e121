#include "jobs/stream_driver.h"

#include "base/error.h"
#include "formats/input_quantizer.h"
#include "jobs/passes.h"
#include "solvers/min_max.h"

namespace burnish {
namespace {

using Sets = std::span<const std::vector<Plan::Layer>>;

// Where a layer is read twice, the second time should find it still in the page cache.
constexpr int64_t kBatchElements = 64 << 20;

int64_t elements_of(const std::vector<Plan::Layer>& set) {
  int64_t count = 0;
  for (const Plan::Layer& layer : set) count += layer.target.rows * layer.target.columns;
  return count;
}

bool needs_ranges(const Plan& plan, const std::vector<Plan::Layer>& set) {
  return plan.algorithm != nullptr && set[0].target.scheme().spans_rows();
}

template <typename Result, typename Run>
Pass<Result> pass_over(const Plan::Layer& layer, Run run) {
  return {layer.target.rows, layer.target.columns,
          std::lcm(layer.source.slab_unit(), slab_unit(layer.target)), run};
}

class Streaming {
 public:
  Streaming(Job& job, const StoredWeights& source, const Plan& plan, const TensorSink& sink)
      : job_(job), source_(source), plan_(plan), sink_(sink) {}

  Difference quantize(Sets sets) {
    const std::vector<Range> ranges = measure_ranges(sets);
    auto next_range = ranges.begin();
    std::vector<Pass<Difference>> passes;
    for (const std::vector<Plan::Layer>& set : sets) {
      std::vector<Range> shared(set.size());
      if (needs_ranges(plan_, set)) {
        for (Range& range : shared) range = *next_range++;
        const QuantizedLayer& first = set[0].target;
        shared = share_ranges(shared, first.scheme(), set[0].name, first.dtype, job_.log);
      }
      for (size_t i = 0; i < set.size(); ++i) {
        passes.push_back(pass_over<Difference>(
            set[i], [this, &layer = set[i], whole = shared[i]](int64_t begin, int64_t end) {
              return quantize_slab(layer, whole, begin, end);
            }));
      }
    }
    const std::vector<Difference> errors = run_passes(job_.log, passes);
    auto error = errors.begin();
    Difference total;
    for (const std::vector<Plan::Layer>& set : sets) {
      for (const Plan::Layer& layer : set) {
        report_layer(job_.log, source_, layer, *error);
        total += *error++;
      }
    }
    return total;
  }

  void repack(Sets sets) {
    std::vector<Pass<Done>> passes;
    for (const std::vector<Plan::Layer>& set : sets) {
      for (const Plan::Layer& layer : set) {
        const auto inputs = load_inputs(source_.checkpoint(), *layer.source.weight().layer);
        if (inputs) store_inputs(layer.target, *inputs, sink_);
        passes.push_back(pass_over<Done>(layer, [this, &layer](int64_t begin, int64_t end) {
          return repack_slab(layer, begin, end);
        }));
      }
    }
    run_passes(job_.log, passes);
  }

 private:
  // For each layer that needs one.
  std::vector<Range> measure_ranges(Sets sets) {
    std::vector<Pass<Range>> passes;
    for (const std::vector<Plan::Layer>& set : sets) {
      if (!needs_ranges(plan_, set)) continue;
      for (const Plan::Layer& layer : set) {
        passes.push_back(pass_over<Range>(layer, [this, &layer](int64_t begin, int64_t end) {
          return job_.backend.range(layer.source.read(job_.backend, source_, begin, end));
        }));
      }
    }
    return run_passes(job_.log, passes);
  }

  Difference quantize_slab(const Plan::Layer& layer, Range whole, int64_t begin, int64_t end) {
    const StageProblem problem{.name = layer.name,
                               .weights = {layer.source.read(job_.backend, source_, begin, end)},
                               .scheme = layer.target.scheme(),
                               .ranges = {whole}};
    Log log;
    const QuantizedWeight result = plan_.algorithm->quantize(job_.backend, problem, log)[0];
    BURNISH_ASSERT(log.warnings().empty());  // Only data can call for a fallback.
    return job_.backend.difference(problem.weights[0],
                                   store_slab(job_.backend, layer.target, begin, result, sink_));
  }

  Done repack_slab(const Plan::Layer& layer, int64_t begin, int64_t end) {
    const auto packed =
        std::get<PackedWeight>(source_.read_rows(job_.backend, layer.source.weight(), begin, end));
    const QuantizedWeight rows = ops::unpack(job_.backend, packed);
    if (const Grid& grid = rows.placements.grid; packed.fields.bits > grid.bits) {
      Range range = job_.backend.range(rows.codes);
      if (!grid.symmetric) range += job_.backend.range(rows.placements.zero_points);
      if (range.low < grid.min() || range.high > grid.max()) {
        throw InputError("{}: {} has codes from {} to {}, although its config says {} bits.",
                         source_.checkpoint().place(), layer.name, range.low, range.high,
                         grid.bits);
      }
    }
    layer.source.read(job_.backend, source_, begin, end);  // Throws unless it decodes soundly.
    store_slab(job_.backend, layer.target, begin, rows, sink_);
    return {};
  }

  Job& job_;
  const StoredWeights& source_;
  const Plan& plan_;
  const TensorSink& sink_;
};

}  // namespace

Difference stream_layers(Job& job, const StoredWeights& source, const Plan& plan,
                         const TensorSink& sink) {
  BURNISH_ASSERT(!plan.calibrates);
  Streaming streaming(job, source, plan, sink);
  Difference error;
  job.log.begin(plan.algorithm != nullptr ? "quantizing" : "repacking");
  if (plan.algorithm == nullptr) {
    streaming.repack(plan.sets);
    return error;
  }
  for (Sets rest = plan.sets; !rest.empty();) {
    size_t count = 0;
    for (int64_t elements = 0; count < rest.size() && elements < kBatchElements; ++count) {
      elements += elements_of(rest[count]);
    }
    error += streaming.quantize(rest.first(count));
    rest = rest.subspan(count);
  }
  return error;
}

double streaming_cost(const Plan& plan) {
  double total = 0;
  for (const std::vector<Plan::Layer>& set : plan.sets) {
    total += pass_cost(elements_of(set)) * (needs_ranges(plan, set) ? 2 : 1);
  }
  return total;
}

void report_layer(Log& log, const StoredWeights& source, const Plan::Layer& layer,
                  const Difference& error) {
  if (!std::isfinite(error.error + error.norm)) {
    throw InputError(
        "{}: `{}` holds values too large to quantize. Check the model, or --ignore it.",
        source.checkpoint().place(), layer.source.weight().name);
  }
  log.detail("{}: weight error {:.2f}%", layer.name, 100 * error.relative());
}

}  // namespace burnish
