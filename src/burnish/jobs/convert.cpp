#include "burnish/convert.h"

#include "base/error.h"
#include "base/text.h"
#include "formats/bitmask.h"
#include "jobs/output.h"
#include "jobs/plan_writer.h"
#include "jobs/stream_driver.h"
#include "recipe/conversion_plan.h"

namespace burnish {
namespace {

ConvertResult run(Job& job, const ConvertOptions& options) {
  const Dialect* dialect = find_conversion_target(options.to);
  if (options.output.empty()) throw InputError("Conversion needs an --output folder.");
  const Source source(job.open_checkpoint(options.model));
  job.companion.stop();
  job.log.set_pace(job.ranks.count());
  const Plan plan = plan_conversion(source, dialect, job.log);
  Output output(job, source, options.output, options.overwrite);
  output.require_space(bytes_of(plan.output()));

  job.log.expect(PlanWriter::cost(plan) + streaming_cost(plan));
  output.copy_side_files(output.staging());
  PlanWriter writer(job, source, plan, output.staging());
  stream_layers(job, *source.weights, plan, writer.begin());
  ConvertResult result{.input_bytes = source.checkpoint().file_bytes(),
                       .output_bytes = writer.read_back().checkpoint().file_bytes()};
  if (const int64_t count = source.weights->sparse_tensors(); count > 0)
    result.encodings[std::string(source.weights->quantization().sparse_format->name)] = count;
  for (const StoredWeight* weight : source.weights->quantized()) {
    ++result.encodings[weight->layer->encoding.description()];
  }
  output.publish(plan.config, Json::object({{"converted_to", lower_case(options.to)}}));
  return result;
}

}  // namespace

ConvertResult convert(const ConvertOptions& options, const Runtime& runtime) {
  return result_of_job(on_host(runtime), [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
