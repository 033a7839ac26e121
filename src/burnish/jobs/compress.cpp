#include "burnish/compress.h"

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/output_folder.h"
#include "checkpoint/side_files.h"
#include "families/family.h"
#include "jobs/block_driver.h"
#include "jobs/compress_data.h"
#include "jobs/cost.h"
#include "jobs/dataset.h"
#include "jobs/scoring.h"

namespace burnish {
namespace {

int64_t bytes_of(const std::vector<TensorInfo>& tensors) {
  int64_t total = 0;
  for (const TensorInfo& tensor : tensors) total += tensor.bytes();
  return total;
}

// All that follows from the plan alone.
CompressResult describe(const Recipe& recipe, const Plan& plan, const Model& model) {
  const Scheme& scheme = plan.encoding.scheme;
  int64_t weights = 0;
  for (const auto& [name, layer] : plan.layers) weights += layer.rows * layer.columns;
  const int64_t quantized_bytes = bytes_of(plan.output) - bytes_of(plan.copied);
  return {
      .scheme = recipe.scheme_name,
      .method = std::string(plan.algorithm->name),
      .group_size = scheme.strategy == Strategy::kGroup ? scheme.group_size : -1,
      .input_bytes = model.checkpoint().file_bytes(),
      .dense_bytes = bytes_of(plan.copied),
      .quantized_layers = std::ssize(plan.layers),
      .bits_per_weight = 8 * static_cast<double>(quantized_bytes) / static_cast<double>(weights)};
}

// No paths and no times: the same job gives the same bytes anywhere.
Json settings_of(const CompressResult& result, const CompressOptions& options) {
  return Json::object({{"scheme", result.scheme},
                       {"method", result.method},
                       {"group_size", result.group_size},
                       {"ignore", Json::array_of(options.ignore)},
                       {"seed", std::to_string(options.seed)},
                       {"calibration_rows", result.calibration_rows},
                       {"calibration_tokens", result.calibration_tokens}});
}

double byte_cost(int64_t bytes) { return cost::kByte * static_cast<double>(bytes); }

void check_values(Job& job, const Model& model, const char* activity, int64_t expected_bytes) {
  job.log.begin(activity);
  model.parameters().check_finite(job.backend, [&](int64_t bytes) {
    job.log.advance(byte_cost(bytes));
    expected_bytes -= bytes;
  });
  job.log.advance(byte_cost(expected_bytes));  // Integer tensors need no reading.
}

void copy_tensors(Job& job, const Model& model, const Plan& plan, CheckpointWriter& writer) {
  job.log.begin("copying");
  for (const TensorInfo& tensor : plan.copied) {
    model.checkpoint().stream(tensor.name, [&](const Tensor& piece, int64_t /*first*/) {
      writer.append(tensor.name, piece);
      job.log.advance(byte_cost(piece.row_bytes()));
    });
  }
}

CompressResult run(Job& job, const CompressOptions& options) {
  // Everything that can be wrong with the input is found before the first block is touched, and
  // what needs no model before one is downloaded.
  const Recipe recipe = Recipe::from_options(options);
  require_range("--samples", options.samples.value_or(1), 1, kMaxSamples);
  require_range("--eval-samples", options.eval_samples, 0, kMaxSamples);
  check_dataset_name(options.dataset);
  if (options.output.empty()) throw InputError("Compression needs an --output folder.");
  const Model model = job.open_model(options.model);
  OutputFolder::require_apart(options.output, model.checkpoint().folder());
  OutputFolder output(options.output, options.overwrite);
  const Plan plan = make_plan(recipe, model, job.log);
  const SideFiles side_files(model.checkpoint().folder());
  if (!side_files.left_out.empty()) {
    job.log.note("Not copying the weights in other forms: {}.", list_of(side_files.left_out, 5));
  }
  output.require_space(bytes_of(plan.output) + side_files.bytes);
  CompressData data(job, model, plan, options);
  job.companion.stop();

  CompressResult result = describe(recipe, plan, model);
  job.log.expect(byte_cost(result.input_bytes + result.dense_bytes + bytes_of(plan.output)) +
                 data.cost() + quantizing_cost(model, plan, data.calibration_lengths()) +
                 2 * scoring_cost(model, data.evaluation_lengths()));
  check_values(job, model, "checking the source", result.input_bytes);
  const Split rows = data.take(job);
  result.calibration_rows = std::ssize(rows.calibration);
  result.calibration_tokens = token_count(rows.calibration);

  side_files.copy_to(output.staging());
  CheckpointWriter writer(output.staging(), plan.output);
  copy_tensors(job, model, plan, writer);
  result.weight_error = quantize_blocks(job, model, plan, rows.calibration, writer).relative();
  writer.finish();

  // The files are opened as anyone's would be, by their config, before they become a model.
  const Json config =
      QuantizationConfig::add_to(model.checkpoint().config(), plan.encoding, plan.dense_modules);
  const Model written = as_model(Checkpoint(output.staging(), config));
  check_values(job, written, "checking the output", bytes_of(plan.output));
  result.output_bytes = written.checkpoint().file_bytes();
  if (!rows.evaluation.empty())
    result.evaluation = score_rows(job, written, &model, rows.evaluation);

  output.publish(config, settings_of(result, options));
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
