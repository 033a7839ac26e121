#include "burnish/generate.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "data/dataset.h"
#include "model/decoder.h"
#include "model/memory.h"
#include "pipeline/job.h"

namespace burnish {
namespace {

void prepare_prompts(const Model& model, Samples& prompts) {
  const DecoderSpec& spec = model.spec();
  for (size_t i = 0; i < prompts.size(); ++i) {
    if (prompts[i].empty()) throw InputError("Prompt {} is empty.", i + 1);
    if (std::ssize(prompts[i]) >= spec.context) {
      throw InputError("Prompt {} has {}, which leaves no room in the model's context of {}.",
                       i + 1, count_of(std::ssize(prompts[i]), "token"), spec.context);
    }
    model.prepare_sample(prompts[i], [&] { return fmt::format("Prompt {}", i + 1); });
  }
}

void require_memory(Context& context, const Model& model, const Samples& prompts,
                    int64_t max_tokens) {
  if (!context.works_on_host()) return;
  const DecoderSpec& spec = model.spec();
  int64_t bytes =
      memory::weights(model) +
      memory::forward(context.backend.sizes(), spec.largest_block(), {token_count(prompts)});
  for (const Sample& prompt : prompts)
    bytes += memory::decoding(spec, std::min(std::ssize(prompt) + max_tokens, spec.context));
  context.memory.require(bytes, "Generation holds the whole model, and a cache for --max-tokens.");
}

std::vector<Completion> run(Job& job, const GenerateOptions& options) {
  if (options.prompts.empty()) throw InputError("Generation needs a --prompt.");
  for (const std::string& prompt : options.prompts)
    static_cast<void>(Json(prompt).dump());  // Throws unless the prompt is UTF-8.
  for (const std::string& image : options.images) File::open(image);
  if (options.images.empty() && !options.image_options.empty())
    throw InputError("--image-option needs an --image.");
  require_range("--max-tokens", options.max_tokens, 1);
  const auto temperature = static_cast<float>(options.temperature);
  if (temperature < 0 || !std::isfinite(temperature)) {
    throw InputError("--temperature is {}; expected 0 or more.", options.temperature);
  }

  const Model model = job.open_model(options.model, options.adapter).sharded(job.ranks);
  model.require_head("Generation");
  if (!options.images.empty() && !model.spec().tower)
    throw InputError("--image: {} has no vision tower that this version can run.", options.model);
  Companion::Prompts prompts;
  if (job.ranks.is_first()) {
    prompts = job.companion.encode(reader_of(model), options.prompts, !options.raw, options.images,
                                   options.image_options);
    prepare_prompts(model, prompts.ids);
  }
  broadcast_samples(job.ranks, model, prompts.ids);
  job.ranks.broadcast_list(prompts.end_ids);
  require_memory(job, model, prompts.ids, options.max_tokens);
  if (!options.raw && !prompts.used_template) {
    job.log.note("The model has no chat template, so it continues the prompt as plain text.");
  }
  Decoder::Sampling sampling{.max_tokens = options.max_tokens,
                             .temperature = temperature,
                             .end_ids = {prompts.end_ids.begin(), prompts.end_ids.end()}};
  for (const int64_t id : special_tokens(model, "eos_token_id")) sampling.end_ids.insert(id);
  std::vector<Random> randoms;
  for (size_t i = 0; i < prompts.ids.size(); ++i) randoms.emplace_back(options.seed, i);

  std::vector<Completion> completions(prompts.ids.size());
  const auto listen = [&](const std::vector<int64_t>& sequences,
                          const std::vector<int32_t>& tokens) {
    const std::vector<std::string> pieces = job.ranks.is_first()
                                                ? job.companion.decode(sequences, tokens)
                                                : std::vector<std::string>(sequences.size());
    for (size_t i = 0; i < sequences.size(); ++i) {
      Completion& completion = completions[sequences[i]];
      completion.finished = sampling.end_ids.contains(tokens[i]);
      if (completion.finished || pieces.at(i).empty()) continue;
      completion.text += pieces[i];
      if (options.on_text) options.on_text(sequences[i], pieces[i]);
    }
  };
  Samples sequences = Decoder(job.backend, model).extend(prompts.ids, randoms, sampling, listen);
  for (size_t i = 0; i < sequences.size(); ++i) {
    job.ranks.broadcast_list(completions[i].text);
    completions[i].token_ids = std::move(sequences[i]);
    completions[i].prompt_tokens = std::ssize(prompts.ids[i]);
  }
  return completions;
}

}  // namespace

std::vector<Completion> generate(const GenerateOptions& options, const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
