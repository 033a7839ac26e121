#include "burnish/convert.h"

#include "base/error.h"
#include "base/text.h"
#include "commands/job_commands.h"
#include "commands/result_json.h"
#include "commands/rewrite.h"
#include "pipeline/planning/conversion_plan.h"
#include "quant/formats/bitmask.h"

namespace burnish {
namespace {

ConvertResult run(Job& job, const ConvertOptions& options) {
  const Dialect* dialect = find_conversion_target(options.to);
  const RuntimeChoice runtime = parse_runtime(options.runtime);
  if (options.output.empty()) throw InputError("Conversion needs an --output folder.");
  const Source source(job.open_checkpoint(options.model, options.adapter));
  job.companion.stop();
  job.log.set_parallel_ranks(job.ranks.count());
  const Plan plan = plan_conversion(source, dialect, runtime, job.log);
  ConvertResult result{.input_bytes = source.checkpoint().file_bytes()};
  if (const int64_t count = source.weights->sparse_tensors(); count > 0)
    result.encodings[std::string(source.weights->quantization().sparse_format->name)] = count;
  for (const StoredWeight* weight : source.weights->quantized()) {
    ++result.encodings[weight->layer->encoding.description()];
  }
  Output output(job, source, options.output, options.overwrite);
  result.runtimes =
      rewrite(job, source, plan, output, Json::object({{"converted_to", lower_case(options.to)}}),
              command_of(job, options), [&](const Source& written) {
                result.output_bytes = written.checkpoint().file_bytes();
                return members_of(result);
              });
  return result;
}

}  // namespace

ConvertResult convert(const ConvertOptions& options, const Runtime& runtime) {
  return result_of_job(on_host(runtime), [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
