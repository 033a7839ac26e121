#include "burnish/convert.h"

#include "base/error.h"
#include "base/text.h"
#include "jobs/output.h"
#include "jobs/stream_driver.h"
#include "recipe/conversion_plan.h"

namespace burnish {
namespace {

ConvertResult run(Job& job, const ConvertOptions& options) {
  const Dialect* dialect = find_conversion_target(options.to);
  if (options.output.empty()) throw InputError("Conversion needs an --output folder.");
  const Source source(job.open_checkpoint(options.model));
  job.companion.stop();
  const Plan plan = plan_conversion(source, dialect, job.log);
  Output output(job, source, plan, options.output, options.overwrite);

  job.log.expect(output.cost() + streaming_cost(plan));
  stream_layers(job, *source.weights, plan, output.begin());
  ConvertResult result{.input_bytes = source.checkpoint().file_bytes(),
                       .output_bytes = output.read_back().checkpoint().file_bytes()};
  for (const StoredWeight* weight : source.weights->quantized()) {
    ++result.encodings[weight->layer->encoding.description()];
  }
  output.publish(Json::object({{"converted_to", lower_case(options.to)}}));
  result.warnings = job.log.warnings();
  return result;
}

}  // namespace

ConvertResult convert(const ConvertOptions& options, const Runtime& runtime) {
  ConvertResult result;
  run_host_job(runtime, [&](Job& job) { result = run(job, options); });
  return result;
}

}  // namespace burnish
