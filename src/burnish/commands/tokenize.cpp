#include "burnish/dataset.h"

#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "data/dataset.h"
#include "pipeline/job.h"

namespace burnish {
namespace {

void check_output(const TokenizeOptions& options) {
  if (fs::is_symlink(options.output))
    throw InputError("{} is a link. Give --output the path of a file.", options.output);
  if (!fs::exists(options.output)) return;
  if (!options.overwrite)
    throw InputError("{} exists. Pass --overwrite to replace it.", options.output);
  std::ignore = TokenSet(options.output);  // Only a token set is replaced, never weights.
}

void check(const TokenizeOptions& options) {
  require_range("--samples", options.samples.value_or(1), 1, kMaxSamples);
  const auto is_token_set = [](const std::string& name) {
    return lower_case(name).ends_with(".safetensors");
  };
  if (options.dataset.empty() || options.dataset == kSelf || is_token_set(options.dataset))
    throw InputError("Tokenizing needs a --dataset of text or images.");
  check_dataset(options.dataset, options.reading);
  if (options.reading.concatenate)
    throw InputError(
        "A token set keeps its samples separate. Pass --concatenate to the job that reads it.");
  if (!is_token_set(options.output))
    throw InputError("--output is \"{}\"; expected a name that ends in .safetensors.",
                     options.output);
  check_output(options);
}

TokenizeResult run(Job& job, const TokenizeOptions& options) {
  check(options);
  const Model model = job.open_model(options.model);
  const std::optional<int64_t> count =
      job.companion.open_dataset(reader_of(model), options.dataset, options.reading, job.log)
          ->count();
  if (!options.samples && count.value_or(INT64_MAX) > kMaxSamples)
    throw InputError("{} is a stream, or has over {}. Say how many to take, with --samples.",
                     options.dataset, count_of(kMaxSamples, "sample"));
  std::vector<int64_t> indices =
      IndexSampler(count, options.seed).draw(options.samples.value_or(kMaxSamples));
  std::sort(indices.begin(), indices.end());

  // `File::create` fails if the name is taken, so this never overwrites a user's file or a link.
  const fs::path partial = fmt::format("{}.{}.partial", options.output, getpid());
  const File file = File::create(partial);
  const fs::path& folder = model.checkpoint().tokenizer_folder();
  TokenizeResult result;
  try {
    const std::vector<std::string> places =
        job.companion.save_samples(indices, partial, job.log,
                                   {{"tokenizer", tokenizer_fingerprint(folder)},
                                    {"vocabulary", vocabulary_fingerprint(folder)}});
    TokenSet set(partial);
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      Sample sample = set.take({&i, 1})[0];
      model.prepare_sample(sample, [&] { return places[i]; });
      result.rows += sample.empty() ? 0 : 1;
      result.tokens += std::ssize(sample);
      result.image_rows += sample.images.empty() ? 0 : 1;
    }
    if (result.rows == 0)
      throw InputError("The dataset {} is empty: it has no sample with any tokens.",
                       options.dataset);
    if (result.rows < std::ssize(places))
      job.log.warn("{} has {}, which jobs leave out.", options.dataset,
                   count_of(std::ssize(places) - result.rows, "empty sample"));
    file.sync();
    check_output(options);  // Tokenizing can take minutes, during which a file may have appeared.
    fs::rename(partial, options.output);
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
  result.output_bytes = File::open(options.output).size();
  return result;
}

}  // namespace

TokenizeResult tokenize(const TokenizeOptions& options, const Runtime& runtime) {
  return result_of_job(alone(on_host(runtime)), [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
