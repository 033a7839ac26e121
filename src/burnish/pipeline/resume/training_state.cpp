#include "pipeline/resume/training_state.h"

#include <charconv>

#include "base/error.h"
#include "data/fingerprint.h"
#include "io/checksum.h"
#include "io/file_name.h"
#include "pipeline/output/plan_writer.h"
#include "pipeline/resume/identity.h"

namespace burnish {
namespace {

constexpr int kVersion = 1;
constexpr const char* kStateEntry = "burnish_training";
// Stored checkpoints have the samples' fingerprint under this key of their identity.
constexpr const char* kSamplesKey = "the rows";

// A tensor of the state file. A mask is stored as a bitmask.
struct StateEntry {
  TensorInfo info;
  Tensor values;
};

std::vector<StateEntry> entries_of(const Model& model, const SparseOptimizer& optimizer) {
  std::vector<StateEntry> entries;
  for (size_t i = 0; i < optimizer.tensors().size(); ++i) {
    const TrainedTensor& tensor = optimizer.tensors()[i];
    const std::string& name = model.parameters().held()[i].name;
    for (const auto& [suffix, values] :
         {std::pair{".first_moment", tensor.first}, {".second_moment", tensor.second}}) {
      if (values.defined())
        entries.push_back({{name + suffix, DType::kF32, values.shape()}, values});
    }
    if (const Tensor& mask = tensor.mask; mask.defined())
      entries.push_back(
          {{name + ".bitmask", DType::kU8, {mask.rows(), ceil_div(mask.columns(), 8)}}, mask});
  }
  return entries;
}

Json description_of(const TensorFileReader& file) {
  const std::string place = file.file().path();
  const auto entry = file.metadata().find(kStateEntry);
  Json description = Json::parse(entry != file.metadata().end() ? entry->second : "{}", place);
  if (description["format_version"].integer(1, INT32_MAX) > kVersion)
    description["format_version"].reject("1: a newer Burnish wrote this checkpoint");
  return description;
}

void require_sum(const fs::path& path, uint64_t sum) {
  if (!sums_to(File::open(path), sum))
    throw InputError("{} has changed since it was saved.", path.string());
}

// The 64-bit words of the state file sum to zero.
void require_intact(const fs::path& folder, const Json& description) {
  require_sum(folder / kTrainingStateFile, 0);
  for (const auto& [name, sum] : description["sums"].members()) {
    if (!is_file_name(name)) sum.reject("the checksum of a file in this folder");
    require_sum(folder / name, static_cast<uint64_t>(sum.integer(INT64_MIN, INT64_MAX)));
  }
}

// A checkpoint may be resumed wherever a fresh run would have reached the same state. The keys
// appear in messages.
Json training_identity(Context& context, const TrainingRun& run, std::span<const Sample> samples) {
  const bool depends_on_steps =
      run.settings.schedule.kind != RateSchedule::kConstant || !run.recipe.empty();
  return Json::object(
      {{"the model", fingerprint(context, run.model.checkpoint())},
       {kSamplesKey, fingerprint(samples)},
       {"the teacher",
        run.teacher != nullptr ? Json(fingerprint(context, run.teacher->checkpoint())) : Json()},
       {"the config", run.settings.identity},
       {"the recipe", run.recipe},
       {"--seed", std::to_string(run.seed)},
       {"--steps", depends_on_steps ? Json(run.steps) : Json()}});
}

class OutputCheckpoints final : public TrainingCheckpoints {
 public:
  OutputCheckpoints(Context& context, Output& output, const TrainingRun& run, Json identity)
      : context_(context), output_(output), run_(run), identity_(std::move(identity)) {
    std::string folder = context.ranks.is_first() ? find_resumable() : fs::path();
    context.ranks.broadcast_list(folder);
    if (!folder.empty()) latest_ = folder;
  }

  [[nodiscard]] std::optional<fs::path> latest() const override { return latest_; }

  Json load(const Model& model, SparseOptimizer& optimizer) const override {
    Backend& backend = context_.backend;
    const Checkpoint weights(*latest_);
    for (const HeldTensor& tensor : model.parameters().held()) {
      weights.require({tensor.stored.name, DType::kF32, tensor.stored.shape});
      const Tensor values = ops::to_float(
          backend, weights.fetch(backend, tensor.stored.name, 0, tensor.stored.shape));
      tensor.transposed ? backend.transpose(values, tensor.values)
                        : backend.copy(values, tensor.values);
    }
    const TensorFileReader state(*latest_ / kTrainingStateFile);
    for (const auto& [info, values] : entries_of(model, optimizer)) {
      const Tensor stored = state.read(info.name);
      if (stored.dtype() != info.dtype || stored.shape() != info.shape) {
        throw InputError("{}: `{}` does not suit the model. Delete that folder to start again.",
                         state.file().path().string(), info.name);
      }
      info.dtype == DType::kU8 ? backend.unpack(stored, {1}, values) : backend.copy(stored, values);
    }
    const Json description = description_of(state);
    optimizer.restore(description["sparsity"]);
    return description["progress"];
  }

  void save(const Model& model, const SparseOptimizer& optimizer, const Json& progress) override {
    Backend& backend = context_.backend;
    const fs::path draft = output_.scratch("checkpoint");
    output_.copy_side_files(draft);
    const Json config = with_quantization(model.checkpoint().config(), {}).without("torch_dtype");
    write_text(draft / kConfigFile, config.with("dtype", "float32").dump(2) + "\n");
    std::vector<TensorInfo> layout;
    for (const HeldTensor& tensor : model.parameters().held())
      layout.push_back({tensor.stored.name, DType::kF32, tensor.stored.shape});
    CheckpointWriter weights(draft, layout);
    for (const HeldTensor& tensor : model.parameters().held())
      weights.write(tensor.stored.name, 0,
                    tensor.transposed ? ops::transpose(backend, tensor.values) : tensor.values);

    const std::vector<StateEntry> entries = entries_of(model, optimizer);
    layout = {balance_entry()};
    for (const StateEntry& entry : entries) layout.push_back(entry.info);
    Json::Members sums;
    for (const auto& [name, written_ranges] : weights.written_ranges())
      sums.emplace_back(name, static_cast<int64_t>(sum_of(written_ranges)));
    const Json description = Json::object({{"format_version", kVersion},
                                           {"sums", Json::object(sums)},
                                           {"identity", identity_},
                                           {"sparsity", optimizer.sparsifier().state()},
                                           {"progress", progress}});
    TensorFileWriter state(draft / kTrainingStateFile, layout, {{kStateEntry, description.dump()}});
    for (const auto& [info, values] : entries) {
      const Tensor stored =
          info.dtype == DType::kU8 ? ops::pack(backend, values, {1}, DType::kU8) : values;
      state.write(info.name, 0, stored.host().bytes());
    }
    write_balance(state);
    weights.finish();
    state.finish();

    std::vector<fs::path> older;
    for (const auto& entry : by_step(output_.folder().checkpoints().inside()))
      older.push_back(entry.second);
    latest_ = output_.folder().checkpoints().keep(
        draft, run_.checkpoint_prefix + std::to_string(optimizer.sparsifier().step()), older);
  }

 private:
  [[nodiscard]] std::map<int64_t, fs::path> by_step(const std::vector<fs::path>& folders) const {
    std::map<int64_t, fs::path> found;
    for (const fs::path& folder : folders) {
      const std::string name = folder.filename();
      int64_t step = 0;
      const char* end = name.data() + name.size();
      if (name.starts_with(run_.checkpoint_prefix) &&
          std::from_chars(name.data() + run_.checkpoint_prefix.size(), end, step).ptr == end)
        found[step] = folder;
    }
    return found;
  }

  [[nodiscard]] std::vector<std::string> differences(const fs::path& folder) const {
    std::vector<std::string> changes;
    try {
      const Json description = description_of(TensorFileReader(folder / kTrainingStateFile));
      require_intact(folder, description);
      changes = changed_keys(identity_, description["identity"]);
      std::ranges::replace(changes, kSamplesKey, "the samples");
    } catch (const InputError& error) {
      if (!output_.overwrites())
        throw InputError("{} Pass --overwrite to start again.", error.what());
      changes.emplace_back("a damaged state");
    }
    return changes;
  }

  // Returns an empty path if the run starts afresh. The checkpoint of a finished run stays until
  // another run has finished.
  [[nodiscard]] fs::path find_resumable() const {
    const CheckpointFolders& folders = output_.folder().checkpoints();
    for (const auto& all : {by_step(folders.inside()), by_step(folders.outside())}) {
      if (all.empty()) continue;
      const auto& [step, folder] = *all.rbegin();
      std::vector<std::string> changes = differences(folder);
      if (changes.empty() && step > run_.steps) changes.emplace_back("--steps");
      if (changes.empty()) {
        // The earlier run may have been killed just before it deleted these folders.
        for (const fs::path& other : folders.inside()) {
          if (other != folder && !by_step({other}).empty()) folders.discard(other);
        }
        return folder;
      }
      replace_other_work(folder, changes, output_.overwrites(), context_.log);
    }
    return {};
  }

  Context& context_;
  Output& output_;
  const TrainingRun& run_;
  Json identity_;
  std::optional<fs::path> latest_;
};

}  // namespace

std::unique_ptr<TrainingCheckpoints> open_checkpoints(Context& context, Output& output,
                                                      const TrainingRun& training_run,
                                                      std::span<const Sample> samples) {
  return std::make_unique<OutputCheckpoints>(context, output, training_run,
                                             training_identity(context, training_run, samples));
}

}  // namespace burnish
