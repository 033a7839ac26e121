#include "burnish/compress.h"

#include "base/error.h"
#include "families/family.h"
#include "jobs/block_driver.h"
#include "jobs/compress_data.h"
#include "jobs/dataset.h"
#include "jobs/output.h"
#include "jobs/scoring.h"
#include "jobs/stream_driver.h"
#include "recipe/compression_plan.h"

namespace burnish {
namespace {

// All that follows from the plan alone.
CompressResult describe(const Recipe& recipe, const Plan& plan, const Source& source) {
  CompressResult result{.scheme = recipe.groups[0].scheme_name,
                        .method = std::string(plan.algorithm->name),
                        .group_size = -1,
                        .input_bytes = source.checkpoint().file_bytes(),
                        .dense_bytes = bytes_of(plan.dense_output)};
  int64_t weights = 0;
  for (const std::vector<Plan::Layer>& set : plan.sets) {
    for (const Plan::Layer& layer : set) {
      const Scheme& scheme = layer.target.scheme();
      weights += layer.target.rows * layer.target.columns;
      ++result.quantized_layers;
      ++result.encodings[layer.target.encoding.description()];
      if (scheme.strategy == Strategy::kGroup &&
          scheme.grid == recipe.groups[0].encoding.weights.grid) {
        result.group_size = scheme.group_size;
      }
    }
  }
  result.bits_per_weight =
      8 * static_cast<double>(bytes_of(plan.quantized_output)) / static_cast<double>(weights);
  return result;
}

// No paths and no times: the same job gives the same bytes anywhere.
Json settings_of(const CompressResult& result, const CompressOptions& options) {
  return Json::object({{"scheme", result.scheme},
                       {"layer_schemes", Json::array_of(options.layer_schemes)},
                       {"method", result.method},
                       {"group_size", result.group_size},
                       {"ignore", Json::array_of(options.ignore)},
                       {"seed", std::to_string(options.seed)},
                       {"calibration_rows", result.calibration_rows},
                       {"calibration_tokens", result.calibration_tokens}});
}

// Throws unless the job can do without running the model, or the model can be run.
void require_family(const Source& source, const Recipe& recipe, const CompressOptions& options) {
  if (source.model || (!recipe.calibrates() && options.dataset.empty())) return;
  throw InputError(
      "{}: this version cannot run a \"{}\" model, only {}. Any model can be compressed without "
      "data: leave out --dataset and --method, and choose a scheme such as FP8_DYNAMIC, W4A16 or "
      "NVFP4A16.",
      source.checkpoint().place(), source.model_type(), known_families());
}

CompressResult run(Job& job, const CompressOptions& options) {
  // Everything that headers and data can show is found before the first layer is touched, and what
  // needs no model before one is downloaded.
  const Recipe recipe = Recipe::from_options(options);
  require_range("--samples", options.samples.value_or(1), 1, kMaxSamples);
  require_range("--eval-samples", options.eval_samples, 0, kMaxSamples);
  check_dataset_name(options.dataset);
  if (options.output.empty()) throw InputError("Compression needs an --output folder.");
  const Source source(job.open_checkpoint(options.model));
  require_family(source, recipe, options);
  const Plan plan = plan_compression(recipe, source, job.log);
  Output output(job, source, plan, options.output, options.overwrite);
  CompressData data(job, source.model, plan, options);
  job.companion.stop();

  job.log.expect(output.cost() + data.cost() +
                 (plan.calibrates ? quantizing_cost(*source.model, plan, data.calibration_lengths())
                                  : streaming_cost(plan)));
  // Without data, the job itself finds a bad value as soon as a check would.
  if (!data.empty()) {
    job.log.expect(checking_cost(source.checkpoint().tensors()) +
                   2 * scoring_cost(*source.model, data.evaluation_lengths()));
    job.log.begin("checking the source");
    check_values(job, source.checkpoint());
  }
  const Split rows = data.take(job);
  CompressResult result = describe(recipe, plan, source);
  result.calibration_rows = std::ssize(rows.calibration);
  result.calibration_tokens = token_count(rows.calibration);

  const TensorSink sink = output.begin();
  const Difference error = plan.calibrates
                               ? quantize_blocks(job, *source.model, plan, rows.calibration, sink)
                               : stream_layers(job, *source.weights, plan, sink);
  result.weight_error = error.relative();

  const Source written = output.read_back();
  result.output_bytes = written.checkpoint().file_bytes();
  if (!rows.evaluation.empty()) {
    result.evaluation = score_rows(job, *written.model, &*source.model, rows.evaluation);
  }
  output.publish(settings_of(result, options));
  result.warnings = job.log.warnings();
  return result;
}

}  // namespace

CompressResult compress(const CompressOptions& options, const Runtime& runtime) {
  CompressResult result;
  run_job(runtime, [&](Job& job) { result = run(job, options); });
  return result;
}

}  // namespace burnish
