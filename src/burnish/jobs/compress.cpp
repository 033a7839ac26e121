#include "burnish/compress.h"

#include <numeric>

#include "base/error.h"
#include "families/family.h"
#include "jobs/block_driver.h"
#include "jobs/compress_data.h"
#include "jobs/compress_report.h"
#include "jobs/dataset.h"
#include "jobs/memory.h"
#include "jobs/output.h"
#include "jobs/scoring.h"
#include "jobs/stream_driver.h"
#include "recipe/compression_plan.h"
#include "recipe/flags.h"

namespace burnish {
namespace {

// What the saved recipe does not say. No paths and no times: the same job gives the same bytes
// anywhere.
Json settings_of(const CompressResult& result, const CompressOptions& options) {
  return Json::object({{"seed", std::to_string(options.seed)},
                       {"calibration_rows", result.calibration_rows},
                       {"calibration_tokens", result.calibration_tokens}});
}

// Throws unless the job can do without running the model, or the model can be run.
void require_family(const Source& source, const Recipe& recipe, const CompressOptions& options) {
  if (source.model || (!recipe.needs_family() && options.dataset.empty())) return;
  throw InputError(
      "{}: this version cannot run a \"{}\" model, only {}. Any model can be compressed without "
      "data: leave out --dataset, and round to nearest in a scheme such as FP8_DYNAMIC, W4A16 or "
      "NVFP4A16.",
      source.checkpoint().place(), source.model_type(), known_families());
}

void check_options(const CompressOptions& options) {
  require_range("--samples", options.samples.value_or(1), 1, kMaxSamples);
  require_range("--eval-samples", options.eval_samples, 0, kMaxSamples);
  check_dataset_name(options.dataset);
  if (options.output.empty() && !options.dry_run) {
    throw InputError("Compression needs an --output folder.");
  }
}

// The phases follow one another, and each reuses the memory of the last.
CompressResult forecast(WorkSizes sizes, const Recipe& recipe, const Plan& plan,
                        const Source& source, const CompressData& data) {
  CompressResult result = describe_plan(recipe, plan, source);
  const std::vector<int64_t>& lengths = data.calibration_lengths();
  result.calibration_rows = std::ssize(lengths);
  result.calibration_tokens = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  result.expected_memory_bytes =
      memory::base() +
      memory::pooled(
          std::max({data.memory(), streaming_memory(plan),
                    plan.runs_blocks() ? blocks_memory(sizes, *source.model, plan, lengths) : 0,
                    data.evaluation_lengths().empty()
                        ? 0
                        : scoring_memory(sizes, *source.model, data.evaluation_lengths())}));
  for (const Plan::Rotate* rotate : plan.rotations()) result.expected_memory_bytes += rotate->bytes;
  return result;
}

CompressResult run(Job& job, const CompressOptions& options) {
  // Everything that headers and data can show is found before the first layer is touched, and what
  // needs no model before one is downloaded.
  const Recipe recipe = recipe_of(options, job.log);
  check_options(options);
  const Source source(options.dry_run ? job.open_outline(options.model)
                                      : job.open_checkpoint(options.model));
  require_family(source, recipe, options);
  const Plan plan = plan_compression(recipe, source, job.log);
  if (options.dry_run) {
    return forecast(job.backend.sizes(), recipe, plan, source,
                    CompressData(job, source.model, plan, options));
  }
  Output output(job, source, plan, options.output, options.overwrite);
  CompressData data(job, source.model, plan, options);
  job.companion.stop();
  CompressResult result = forecast(job.backend.sizes(), recipe, plan, source, data);

  job.log.expect(
      output.cost() + data.cost() + streaming_cost(plan) +
      (plan.runs_blocks() ? blocks_cost(*source.model, plan, data.calibration_lengths()) : 0));
  // Without data, the job itself finds a bad value as soon as a check would.
  if (!data.empty()) {
    job.log.expect(checking_cost(source.checkpoint().tensors()) +
                   2 * scoring_cost(*source.model, data.evaluation_lengths()));
    job.log.begin("checking the source");
    check_values(job, source.checkpoint());
  }
  const Split rows = data.take(job);
  result.calibration_tokens = token_count(rows.calibration);

  const TensorSink sink = output.begin();
  Difference error = stream_layers(job, *source.weights, plan, sink);
  if (plan.runs_blocks()) error += run_blocks(job, *source.model, plan, rows.calibration, sink);
  result.weight_error = error.relative();

  const Source written = output.read_back();
  result.output_bytes = written.checkpoint().file_bytes();
  if (!rows.evaluation.empty()) {
    result.evaluation = score_rows(job, *written.model, &*source.model, rows.evaluation);
  }
  output.publish(settings_of(result, options));
  return result;
}

}  // namespace

CompressResult compress(const CompressOptions& options, const Runtime& runtime) {
  CompressResult result;
  run_job(runtime, [&](Job& job) {
    result = run(job, options);
    result.warnings = job.log.warnings();
  });
  return result;
}

}  // namespace burnish
