#include "commands/rewrite.h"

#include "pipeline/output/plan_writer.h"
#include "pipeline/resource_estimate.h"

namespace burnish {

std::vector<RuntimeSupport> rewrite(
    Job& job, const Source& source, const Plan& plan, Output& output, const Json& settings,
    const CommandLine& command,
    const std::function<Json::Members(const Source& written)>& describe) {
  ResourceEstimate estimate(job, source);
  estimate.add_step({.output = &plan}, {});
  estimate.require_memory();
  estimate.require_space(output);
  std::vector<RuntimeSupport> runtimes;
  output.run_resumable({identity_of(job, source.checkpoint(), false), {"what it writes", settings}},
                       [&] {
                         if (job.journal.state().steps == 0) {
                           PlanWriter writer(job);
                           writer.begin(source, plan);
                           writer.read_back();
                           writer.commit();
                         }
                         const Source written = last_written(job);
                         runtimes = output.publish(written, settings, command, describe(written));
                       });
  return runtimes;
}

}  // namespace burnish
