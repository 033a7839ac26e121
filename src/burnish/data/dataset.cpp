#include "data/dataset.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/id_lines.h"
#include "data/self_sampling.h"

namespace burnish {
namespace {

constexpr int64_t kDefaultLength = 2048;

// The core can read token sets and some JSON files. The companion reads the other known formats.
enum class Content { kTokens, kJson, kOther, kUnknown };

Content content_of(const fs::path& file) {
  static const std::set<std::string> kOtherExtensions = {
      "",       ".txt",     ".text", ".md",  ".rst",  ".raw", ".csv", ".tsv", ".parquet",
      ".arrow", ".feather", ".gz",   ".zst", ".zstd", ".bz2", ".xz",  ".zip"};
  const std::string extension = lower_case(file.extension().string());
  if (extension == ".safetensors") return Content::kTokens;
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json")
    return Content::kJson;
  return kOtherExtensions.contains(extension) ? Content::kOther : Content::kUnknown;
}

// Returns the first flag that is set among those that need the companion, or "".
std::string first_flag(const DatasetOptions& options) {
  if (!options.split.empty()) return "--split";
  if (!options.subset.empty()) return "--subset";
  if (!options.text_column.empty()) return "--text-column";
  if (!options.dvc_repository.empty()) return "--dvc-repository";
  if (!options.image_options.empty()) return "--image-option";
  return options.streaming ? "--streaming" : "";
}

std::unique_ptr<SampleSource> open_token_set(Context& context, const Model& model,
                                             const std::string& file) {
  auto set = std::make_unique<TokenSet>(file);
  const std::string own = tokenizer_fingerprint(model.checkpoint().tokenizer_folder());
  if (own.empty() || set->tokenizer().empty() || own == set->tokenizer()) return set;
  const std::string vocabulary = vocabulary_fingerprint(model.checkpoint().tokenizer_folder());
  if (!vocabulary.empty() && !set->vocabulary().empty() && vocabulary != set->vocabulary()) {
    throw InputError(
        "{} was made with a tokenizer whose vocabulary differs from this model's, so its ids "
        "stand for other text. Run `burnish tokenize` again with this model.",
        file);
  }
  context.log.warn(
      "{} was made with a different tokenizer.json from this model's. Unless the two give the same "
      "ids, tokenize the dataset again.",
      file);
  return set;
}

std::unique_ptr<SampleSource> open_source(Context& context, Companion& companion,
                                          const Model& model, const std::string& dataset,
                                          const DatasetOptions& options, int64_t max_tokens) {
  const Content content = fs::is_regular_file(dataset) ? content_of(dataset) : Content::kUnknown;
  if (content == Content::kTokens) return open_token_set(context, model, dataset);
  if (content == Content::kJson && first_flag(options).empty() && IdLines::suits(dataset))
    return std::make_unique<IdLines>(dataset, model.spec().vocabulary);
  return companion.open_dataset(reader_of(model), dataset, options, context.log, max_tokens);
}

DrawnSamples draw(Context& context, Companion& companion, const Model& model,
                  const std::string& dataset, const DatasetOptions& options,
                  const SampleDemand& demand) {
  const std::unique_ptr<SampleSource> source = open_source(
      context, companion, model, dataset, options, demand.concatenates ? 0 : demand.length);
  const Tower* tower = model.spec().tower.get();
  std::vector<std::string> missing_images;
  bool labelled = false;
  DrawnSamples drawn = draw_samples(*source, demand, [&](Sample& sample, int64_t index) {
    model.prepare_sample(sample, [&] { return source->place(index); });
    labelled = labelled || !sample.labelled.empty();
    if (tower != nullptr && sample.images.empty() &&
        std::count(sample.begin(), sample.end(), tower->image_token) > 0)
      missing_images.push_back(source->place(index));
  });
  if (drawn.samples.empty())
    throw InputError("The dataset {} is empty: it has no sample with any tokens.", dataset);
  if (drawn.empty_samples > 0)
    context.log.warn("{}: left out {}.", dataset, count_of(drawn.empty_samples, "empty sample"));
  if (!missing_images.empty()) {
    context.log.warn("Image tokens with no image count as text, in {}.",
                     count_of(std::ssize(missing_images), "sample"));
    context.log.note("The samples with image tokens and no image are {}.",
                     list_of(missing_images, 2));
  }
  context.log.detail("After postprocess: input_ids{}{}, in {}{}.", labelled ? ", labels" : "",
                     patches_of(drawn.samples).empty() ? "" : ", images",
                     count_of(std::ssize(drawn.samples), "sample"),
                     demand.concatenates || source->is_continuous() ? " that are windows" : "");
  return drawn;
}

}  // namespace

LengthLimit length_limit(const Model& model, const std::string& dataset,
                         std::optional<int64_t> requested) {
  const int64_t context = model.spec().context;
  const int64_t usual = dataset == kSelf ? SelfSampling::kDefaultLength : kDefaultLength;
  const int64_t length = requested.value_or(std::min(usual, context));
  if (length < 2 || length > context) {
    throw InputError("--seq-len is {}; expected a number from 2 to {}, the context length of {}.",
                     length, context, model.checkpoint().folder().string());
  }
  return {length, requested.value_or(context)};
}

void check_dataset(const std::string& dataset, const DatasetOptions& options) {
  const Content content = content_of(dataset);
  const bool own = dataset.empty() || dataset == kSelf;
  if (own && options.concatenate)
    throw InputError("--concatenate needs a --dataset other than self.");
  if (const std::string flag = first_flag(options);
      !flag.empty() && (own || content == Content::kTokens))
    throw InputError("{} is for a --dataset that has yet to be tokenized. Leave it out.", flag);
  if (own || dataset.starts_with("dvc://") || fs::is_directory(dataset)) return;
  if (!fs::exists(dataset)) {
    if (could_be_hub_id(dataset) &&
        (content == Content::kUnknown || !fs::path(dataset).has_extension()))
      return;
    throw InputError(
        "The dataset \"{}\" does not exist. Give a file, a folder, a hub id, or \"self\".",
        dataset);
  }
  if (!fs::is_regular_file(dataset))
    throw InputError("The dataset \"{}\" is not a file or a folder. Save it as one.", dataset);
  if (content == Content::kUnknown) {
    throw InputError(
        "{}: cannot read a \"{}\" file as a dataset. Save it as .jsonl, .json, .csv, .tsv, "
        ".parquet, .arrow or .txt, which may be compressed.",
        dataset, fs::path(dataset).extension().string());
  }
}

DrawnSamples read_dataset(Context& context, Companion& companion, const Model& model,
                          const std::string& dataset, const DatasetOptions& options,
                          SampleDemand demand) {
  demand.concatenates = options.concatenate;
  DrawnSamples drawn = context.ranks.is_first()
                           ? draw(context, companion, model, dataset, options, demand)
                           : DrawnSamples();
  broadcast_samples(context.ranks, model, drawn.samples);
  context.ranks.broadcast_list(drawn.order);
  context.ranks.broadcast_value(drawn.total);
  return drawn;
}

// Pixels stay in their files, which each rank opens for itself.
void broadcast_samples(Ranks& ranks, const Model& model, Samples& samples) {
  if (ranks.count() == 1) return;
  std::vector<std::vector<int32_t>> ids(samples.begin(), samples.end());
  std::vector<std::vector<uint8_t>> labels;
  std::vector<std::string> paths;
  std::vector<int64_t> places;
  for (const Sample& sample : samples) {
    labels.push_back(sample.labelled);
    paths.push_back(sample.arrays ? sample.arrays->path() : "");
    places.push_back(sample.arrays ? sample.arrays->sample() : 0);
  }
  ranks.broadcast_lists(ids);
  ranks.broadcast_lists(labels);
  ranks.broadcast_lists(paths);
  ranks.broadcast_list(places);
  if (ranks.is_first()) return;
  std::map<std::string, std::shared_ptr<const TensorFileReader>> files;
  for (size_t i = 0; i < ids.size(); ++i) {
    Sample& sample = samples.emplace_back(ids[i].begin(), ids[i].end());
    sample.labelled = labels[i];
    if (paths[i].empty()) continue;
    auto& file = files[paths[i]];
    if (!file) file = std::make_shared<TensorFileReader>(paths[i]);
    sample.arrays = std::make_shared<ImageArrays>(file, places[i]);
    model.prepare_sample(sample, [&] { return paths[i]; });
  }
}

void finalize_samples(Context& context, Samples& samples, LengthLimit limit,
                      std::string_view purpose) {
  const auto has_images = [](const Sample& sample) { return !sample.images.empty(); };
  const bool all_had_images = std::all_of(samples.begin(), samples.end(), has_images);
  const Cuts cuts = truncate_samples(samples, limit);
  const int64_t with_images_count = std::count_if(samples.begin(), samples.end(), has_images);
  if (all_had_images && cuts.images > 0 && with_images_count == 0) {
    throw InputError(
        "No image fits in a sample of {}. Pass --seq-len {}, or make the images smaller with "
        "--image-option.",
        count_of(limit.with_images, "token"), cuts.longest);
  }
  context.log.note(
      "{} {} of at most {}{}: {} in all.", purpose, count_of(std::ssize(samples), "sample"),
      count_of(limit.tokens, "token"),
      with_images_count == 0
          ? ""
          : fmt::format("{}, {} with images", limit.with_images > limit.tokens ? " of text" : "",
                        with_images_count),
      count_of(token_count(samples), "token"));
  if (cuts.samples > 0)
    context.log.note("--seq-len cut {} off {}.", count_of(cuts.tokens, "token"),
                     count_of(cuts.samples, "longer sample"));
  if (cuts.images > 0)
    context.log.warn("--seq-len cut off {} entirely. --seq-len {} would keep every image.",
                     count_of(cuts.images, "image"), cuts.longest);
  context.log.detail("After sample and batch: {} with no padding, in groups of up to {}.",
                     count_of(std::ssize(samples), "sample"),
                     count_of(context.backend.sizes().batch_tokens, "token"));
}

}  // namespace burnish
