#include "jobs/command_line.h"

#include "base/text.h"

namespace burnish {
namespace {

template <typename Options>
CommandLine& add_data(CommandLine& command, const Options& options) {
  const DatasetOptions& reading = options.reading;
  return command.add("--dataset", options.dataset)
      .add("--split", reading.split)
      .add("--subset", reading.subset)
      .add("--text-column", reading.text_column)
      .add("--dvc-repository", reading.dvc_repository)
      .add("--image-option", reading.image_options)
      .add_if(reading.streaming, "--streaming")
      .add_if(reading.concatenate, "--concatenate")
      .add("--samples", options.samples)
      .add("--seq-len", options.seq_len)
      .add("--eval-samples", options.eval_samples == Options().eval_samples
                                 ? ""
                                 : std::to_string(options.eval_samples))
      .add("--seed", options.seed == 0 ? "" : std::to_string(options.seed))
      .add("--config", options.config)
      .add("--steps", options.steps)
      .add("--teacher", options.teacher);
}

}  // namespace

CommandLine::CommandLine(const Job& job, const std::string& name, const std::string& model)
    : name_(name),
      model_(model),
      text_(fmt::format("burnish {} {} -o OUT", name,
                        shell_word(model.starts_with('-') ? "./" + model : model))) {
  if (!job.works_on_host()) ending_ += " --device " + job.device;
  if (job.ranks.count() > 1) ending_ += fmt::format(" --tp {}", job.ranks.count());
}

CommandLine& CommandLine::add(std::string_view flag, const std::string& value) {
  if (!value.empty())
    text_ += fmt::format(" {}{}{}", flag, value.starts_with('-') ? '=' : ' ', shell_word(value));
  return *this;
}

CommandLine& CommandLine::add(std::string_view flag, const std::vector<std::string>& values) {
  for (const std::string& value : values) add(flag, value);
  return *this;
}

CommandLine& CommandLine::add(std::string_view flag, std::optional<int64_t> value) {
  return add(flag, value ? std::to_string(*value) : std::string());
}

CommandLine& CommandLine::add_if(bool set, std::string_view flag) {
  if (set) text_ += fmt::format(" {}", flag);
  return *this;
}

Json::Members CommandLine::with(Json::Members results) const {
  results.insert(
      results.begin(),
      {{"job", name_}, {"model", Json::text(model_)}, {"command", Json::text(text_ + ending_)}});
  return results;
}

CommandLine command_of(const Job& job, const CompressOptions& options) {
  CommandLine command(job, "compress", options.model);
  command.add("--adapter", options.adapter)
      .add("--recipe", options.recipe)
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
      .add("--gpu", options.gpu);
  return add_data(command, options);
}

CommandLine command_of(const Job& job, const ConvertOptions& options) {
  return CommandLine(job, "convert", options.model)
      .add("--adapter", options.adapter)
      .add("--to", options.to);
}

CommandLine command_of(const Job& job, const TrainOptions& options) {
  CommandLine command(job, "train", options.model);
  command.add("--adapter", options.adapter);
  return add_data(command, options);
}

}  // namespace burnish
