#include "readers.h"

#include "base/text.h"
#include "data/drawing.h"
#include "data/id_lines.h"
#include "data/sampling.h"
#include "data/token_set.h"
#include "files.h"
#include "io/mistral_config.h"
#include "model/families/family.h"
#include "pipeline/resume/job_state.h"
#include "recipe/grammar.h"
#include "training/settings.h"
#include "training/sparsity/config.h"

namespace burnish::fuzz {
namespace {

// A file with one byte in each of these tensors.
std::string holding(const std::vector<std::string>& names) {
  Json::Members tensors;
  for (const std::string& name : names)
    tensors.emplace_back(name, Json::object({{"dtype", "U8"}, {"shape", Json::array({1})}}));
  return sketched(Json::object(tensors).dump());
}

void read_safetensors(const std::string& input, const fs::path& folder) {
  const TensorFileReader file(put_file(folder / kWeightsFile, framed(input)));
  for (const auto& [name, tensor] : file.tensors())
    BURNISH_ASSERT(std::ssize(file.read(name).bytes()) == tensor.bytes());
}

void read_index(const std::string& input, const fs::path& folder) {
  if (fs::is_empty(folder)) {
    put_file(folder / "1.safetensors", holding({"a", "b"}));
    put_file(folder / "2.safetensors", holding({"c"}));
    put_file(folder / "3.safetensors", holding({"c", "d"}));
    put_file(folder / "4.safetensors", holding({"e"}) + "more");
    fs::create_directory(folder / "5.safetensors");
  }
  put_file(folder / kIndexFile, input);
  const Checkpoint checkpoint(folder, Json::object({}));
  for (const TensorInfo& tensor : checkpoint.tensors())
    BURNISH_ASSERT(checkpoint.identical(tensor.name, tensor.name));
}

// A family asks which tensors there are. Here the config's own `tensors` says, in one string.
DecoderSpec described(const Json& config) {
  const std::string names = config["tensors"].or_else("").string();
  return describe_model(
      Config{config, [&](std::string_view part) { return names.find(part) != std::string::npos; }});
}

void read_config(const std::string& input, const fs::path& folder) {
  if (fs::is_empty(folder)) put_file(folder / kWeightsFile, holding({"a"}));
  put_file(folder / kConfigFile, input);
  const Checkpoint checkpoint(folder);
  const QuantizationConfig quantization = read_quantization(checkpoint);
  std::ignore = quantization.claims("model.layers.0.self_attn.q_proj");
  std::ignore = quantization.claims("lm_head");
  for (const char* module : {"model.layers.0.self_attn.q_proj", "lm_head"}) {
    if (quantization.excludes) std::ignore = quantization.excludes(module);
    if (!quantization.layer_encoding) continue;
    const std::optional<Encoding> encoding = quantization.layer_encoding(checkpoint, module);
    BURNISH_ASSERT(!encoding || encoding->format->holds(encoding->weights));
  }
  if (!checkpoint.config().contains("model_type")) return;
  const DecoderSpec spec = described(checkpoint.config());
  for (const int64_t index : {int64_t{0}, spec.all_block_count() - 1}) {
    for (const LinearSpec& linear : spec.block(index).linears())
      BURNISH_ASSERT(linear.inputs > 0 && linear.outputs > 0);
  }
}

void read_mistral_params(const std::string& input, const fs::path& /*folder*/) {
  const Json config = config_from_mistral(Json::parse(input, "params.json"));
  BURNISH_ASSERT(config["text_config"].or_else(config)["head_dim"].integer(0, INT32_MAX) > 0);
}

// A recipe, or a training config if it names no modifier.
void read_yaml(const std::string& input, const fs::path& folder) {
  Log log;
  if (input.find("Modifier") != std::string::npos) {
    const char* name = input.starts_with("---") ? "recipe.md" : "recipe.yaml";
    read_recipe(put_file(folder / name, input), log).require_lasting_zeros();
    return;
  }
  const auto settings = TrainingSettings::read(put_file(folder / "train.yaml", input), log);
  if (!settings.sparsity) return;
  const std::vector<sparse::Parameter> parameters = {
      {"model.embed_tokens.weight", {16, 8}},
      {"model.layers.0.self_attn.q_proj.weight", {8, 8}},
      {"model.layers.0.mlp.up_proj.weight", {12, 8}},
      {"model.norm.weight", {8}}};
  std::ignore = read_mask_groups(*settings.sparsity, parameters, {}, 0, log);
}

// One for each way of finding images, all with 9 as the image token.
std::vector<DecoderSpec> models_with_towers() {
  const Json common = Json::parse(R"({
    "tensors": "visual. vision_tower. vision_model.", "image_token_id": 9, "vocab_size": 10,
    "hidden_size": 128, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1,
    "num_key_value_heads": 1, "cross_attention_layers": [0],
    "vision_config": {"image_size": 2, "patch_size": 1, "num_channels": 1, "in_channels": 1,
                      "temporal_patch_size": 1, "max_num_tiles": 2}})",
                                  "A tower's config");
  std::vector<DecoderSpec> models;
  for (const char* type : {"qwen2_vl", "llava", "mllama"})
    models.push_back(described(common.with("model_type", type)));
  return models;
}

// Accepts a row that suits any of the towers.
void find_images(Sample& row) {
  static const std::vector<DecoderSpec> kModels = models_with_towers();
  for (const DecoderSpec& model : kModels) {
    try {
      row.images = model.tower->find_images(row);
    } catch (const InputError&) {
      if (&model == &kModels.back()) throw;
      continue;
    }
    for (const Image& image : row.images) std::ignore = row.arrays->pixels(image.offset, {4});
    return;
  }
}

// A token set, or lines of ids if it has no metadata.
void read_tokens(const std::string& input, const fs::path& folder) {
  std::unique_ptr<SampleSource> source;
  if (input.find("__metadata__") != std::string::npos) {
    source = std::make_unique<TokenSet>(put_file(folder / "set.safetensors", sketched(input)));
  } else {
    source = std::make_unique<IdLines>(put_file(folder / "ids.jsonl", input), 10);
  }
  const SampleDemand demand{
      .samples = 4, .length = 8, .seed = 1, .concatenates = input.size() % 2 == 1};
  DrawnSamples drawn = draw_samples(*source, demand, [](Sample& row, int64_t /*index*/) {
    if (row.arrays) find_images(row);
  });
  truncate_samples(drawn.samples, {4, 8});
  std::ignore = Predictions(drawn.samples, Predictions::kTraining);
}

void read_job_state(const std::string& input, const fs::path& folder) {
  const fs::path path = put_file(folder / "state.safetensors", balanced(sketched(input)));
  const SavedJob saved(path);
  const JobState state = saved.state();
  std::ignore = saved.cached("hidden");
  for (const WrittenRangesByFile& files : {state.finished_files, state.files}) {
    for (const auto& [name, written_ranges] : files)
      std::ignore = is_intact(File::open(path), written_ranges);
  }
  if (state.files.empty()) return;
  fs::remove(folder / kWeightsFile);
  CheckpointWriter writer(folder, {{"a", DType::kU8, {8}}});
  writer.resume_from(state.files);
  for (const int64_t bytes : writer.written()) BURNISH_ASSERT(bytes >= 0 && bytes <= 8);
}

constexpr auto kReaders = std::to_array<Reader>({{"safetensors", read_safetensors},
                                                 {"index", read_index},
                                                 {"config", read_config},
                                                 {"mistral_params", read_mistral_params},
                                                 {"recipe", read_yaml},
                                                 {"token_set", read_tokens},
                                                 {"job_state", read_job_state}});

}  // namespace

const Reader& find_reader(std::string_view name) {
  std::vector<std::string> names;
  for (const Reader& reader : kReaders) {
    if (reader.name == name) return reader;
    names.emplace_back(reader.name);
  }
  throw InputError("--reader is \"{}\"; expected one of {}.", name, list_of(names));
}

}  // namespace burnish::fuzz
