#include "commands/job_commands.h"

namespace burnish {
namespace {

template <typename Options>
CommandLine& add_data(CommandLine& command, const Options& options,
                      const std::string& used_config) {
  std::error_code absent;
  const bool is_text = !options.config.empty() && !fs::exists(options.config, absent);
  const DatasetOptions& reading = options.reading;
  return command.add_path("--dataset", options.dataset)
      .add("--split", reading.split)
      .add("--subset", reading.subset)
      .add("--text-column", reading.text_column)
      .add_secret("--dvc-repository", reading.dvc_repository, "REPOSITORY")
      .add("--image-option", reading.image_options)
      .add_if(reading.streaming, "--streaming")
      .add_if(reading.concatenate, "--concatenate")
      .add("--samples", options.samples)
      .add("--seq-len", options.seq_len)
      .add("--eval-samples", options.eval_samples == Options().eval_samples
                                 ? ""
                                 : std::to_string(options.eval_samples))
      .add("--seed", options.seed == 0 ? "" : std::to_string(options.seed))
      .add_path("--config", is_text ? used_config : options.config)
      .add("--steps", options.steps)
      .add_path("--teacher", options.teacher)
      .add("--max-kl", options.max_kl ? fmt::format("{}", *options.max_kl) : "");
}

}  // namespace

CommandLine command_of(const Job& job, const CompressOptions& options,
                       const std::string& used_config) {
  CommandLine command(job, "compress", options.model);
  command.add_path("--adapter", options.adapter)
      .add_path("--recipe", options.recipe)
      .add("--scheme", options.scheme)
      .add("--fit", options.fit)
      .add("--layer-scheme", options.layer_schemes)
      .add("--method", options.method)
      .add("--group-size", options.group_size)
      .add("--ignore", options.ignore)
      .add("--sparsity", options.sparsity)
      .add("--prune", options.prune)
      .add("--sparse-format", options.sparse_format)
      .add("--sparse-targets", options.sparse_targets)
      .add("--sparse-ignore", options.sparse_ignore)
      .add("--expert-tokens", job.experts_see_all_tokens ? "" : options.expert_tokens)
      .add("--runtime", options.runtime)
      .add("--gpu", options.gpu);
  return add_data(command, options, used_config);
}

CommandLine command_of(const Context& context, const ConvertOptions& options) {
  return CommandLine(context, "convert", options.model)
      .add_path("--adapter", options.adapter)
      .add("--to", options.to)
      .add("--runtime", options.runtime);
}

CommandLine command_of(const Context& context, const TrainOptions& options,
                       const std::string& used_config) {
  CommandLine command(context, "train", options.model);
  command.add_path("--adapter", options.adapter);
  return add_data(command, options, used_config);
}

}  // namespace burnish
