#include "io/checkpoint.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/json_extent.h"
#include "base/text.h"
#include "base/threads.h"
#include "io/file_name.h"
#include "io/mistral_config.h"
#include "io/mistral_files.h"
#include "io/model_files.h"
#include "io/output_folder.h"
#include "io/unsupported.h"

namespace burnish {
namespace {

constexpr int64_t kPieceBytes = 2 << 20;
constexpr int64_t kMaxTensors = Container::kMaxTensors;  // This limits all shards together.
constexpr int64_t kMaxShards = 10'000;
constexpr int64_t kMaxConfigValues = 1'000'000;

// Parses a JSON file after checking that its `figure` is within `limit`. The error message calls
// the counted things `noun`.
Json read_within(const fs::path& path, int64_t JsonExtent::*figure, int64_t limit,
                 std::string_view noun) {
  const std::string text = read_text(path, Json::kMaxBytes);
  if (const int64_t count = JsonExtent(text).*figure; count > limit) {
    throw InputError("{} lists {}; the limit is {}. Is it the right file?", path.string(),
                     count_of(count, noun), count_of(limit, noun));
  }
  return Json::parse(text, path);
}

Json config_of(const fs::path& folder) {
  if (OutputFolder::is_unfinished(folder)) {
    throw InputError(
        "{} has no {} yet. Its job has not finished. Run the command again to resume it.",
        folder.string(), kConfigFile);
  }
  if (!fs::exists(folder / kConfigFile)) {
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
      if (!matches_any({"*.gguf", "consolidated*.pth"}, entry.path().filename())) continue;
      throw UnsupportedFormat(
          "{} is in a format that is unsupported by this version. Use the model's Hugging Face "
          "version, which has {} and safetensors files.",
          entry.path().string(), kConfigFile);
    }
    throw InputError(
        "{} has no {}, so it is not a finished model. Give the folder that holds "
        "{} and the safetensors files.",
        folder.string(), kConfigFile, kConfigFile);
  }
  return read_config(folder / kConfigFile);
}

}  // namespace

Json read_config(const fs::path& path) {
  return read_within(path, &JsonExtent::values, kMaxConfigValues, "value");
}

ShardIndex read_index(const fs::path& path) {
  ShardIndex index{read_within(path, &JsonExtent::most_keys, kMaxTensors, "tensor")};
  std::set<std::string> files;
  for (const auto& [name, entry] : index.json["weight_map"].members()) {
    if (!is_file_name(entry.string())) entry.reject("a file in the model's own folder");
    files.insert(index.files[name] = entry.string());
  }
  if (std::ssize(files) > kMaxShards) {
    throw InputError("{} lists {}; the limit is {}. Save the model with a larger max_shard_size.",
                     path.string(), count_of(std::ssize(files), "shard"),
                     count_of(kMaxShards, "shard"));
  }
  return index;
}

std::set<std::string> list_weight_files(const fs::path& folder) {
  std::set<std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors") && !name.starts_with('.')) files.insert(name);
  }
  return files;
}

// `model.safetensors` takes precedence over an index, as in transformers. Some checkpoints, such as
// older GPTQ ones, give their single file another name.
std::optional<std::string> single_weight_file(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile)) return kWeightsFile;
  if (fs::exists(folder / kIndexFile)) return std::nullopt;
  std::set<std::string> files = list_weight_files(folder);
  files.erase(kAdapterWeightsFile);
  if (files.size() != 1 || files.begin()->find("-of-") != std::string::npos) return std::nullopt;
  return *files.begin();
}

Checkpoint::Checkpoint(const fs::path& folder)
    : Checkpoint(is_mistral_folder(folder) ? of_mistral_folder(folder)
                                           : Checkpoint(folder, config_of(folder))) {}

Checkpoint::Checkpoint(fs::path folder, Json config)
    : folder_(std::move(folder)), config_(std::move(config)) {
  if (!config_.is_object()) config_.reject("an object");
  if (const std::optional<std::string> file = single_weight_file(folder_)) {
    add_shard(folder_ / *file);
  } else if (fs::exists(folder_ / kIndexFile)) {
    open_shards(folder_ / kIndexFile);
  } else {
    throw InputError(
        "{} has neither {} nor {}. Only safetensors weights are read; transformers' "
        "save_pretrained converts other formats.",
        folder_.string(), kWeightsFile, kIndexFile);
  }
}

Checkpoint Checkpoint::of_file(const fs::path& file, const Container& container) {
  Checkpoint checkpoint;
  checkpoint.folder_ = file.parent_path();
  checkpoint.add_shard(file, container);
  return checkpoint;
}

Checkpoint Checkpoint::of_mistral_folder(const fs::path& folder) try {
  Checkpoint checkpoint;
  checkpoint.folder_ = folder;
  Json config = config_from_mistral(read_config(folder / kMistralConfigFile));
  if (fs::exists(folder / kMistralIndexFile)) {
    checkpoint.open_shards(folder / kMistralIndexFile);
  } else {
    for (const std::string& file : mistral_weight_files(folder))
      checkpoint.add_shard(folder / file);
  }
  const Rearrangement changes = mistral_to_hugging_face(checkpoint, config);
  const DType dtype = checkpoint.at("norm.weight").dtype;
  const char* half = dtype == DType::kF16 ? "float16" : "bfloat16";
  checkpoint.config_ = config.with("dtype", dtype == DType::kF32 ? "float32" : half);
  std::set<std::string> unread = changes.hidden;
  for (const Rearrangement::View& view : changes.views) unread.erase(view.source);
  checkpoint.unread_.assign(unread.begin(), unread.end());
  checkpoint.rearrange(changes);
  return checkpoint;
} catch (const UnsupportedFormat& error) {
  throw UnsupportedFormat("{} Use this model's Hugging Face version, which has {} and {}.",
                          error.what(), kConfigFile, "model*.safetensors");
}

void Checkpoint::open_shards(const fs::path& index) {
  std::map<std::string, size_t> opened;
  for (const auto& [name, file] : read_index(index).files) {
    if (!opened.contains(file)) {
      if (!fs::exists(folder_ / file)) {
        throw InputError("{} is missing, although {} lists it. Download or copy it.",
                         (folder_ / file).string(), index.filename().string());
      }
      opened[file] = shards_.size();
      add_shard(folder_ / file);
    }
    if (!shards_[opened[file]]->tensors().contains(name)) {
      throw InputError(
          "{} puts `{}` in {}, which does not hold it. The files may come from "
          "different revisions; download the model again.",
          index.string(), name, file);
    }
  }
}

void Checkpoint::add_shard(const fs::path& path, const Container& container) {
  shards_.push_back(std::make_shared<const TensorFileReader>(path, container));
  for (const auto& [name, tensor] : shards_.back()->tensors()) {
    if (!shard_of_.emplace(name, shards_.size() - 1).second) {
      throw InputError(
          "{} is also in {}. The files may come from different revisions; download "
          "the model again.",
          place_of(name), path.filename().string());
    }
  }
  if (std::ssize(shard_of_) > kMaxTensors) {
    throw InputError("{} makes the model exceed the limit of {}. Is it the right file?",
                     path.string(), count_of(kMaxTensors, "tensor"));
  }
}

int64_t Checkpoint::file_bytes() const {
  int64_t total = adapter_growth_;
  for (const auto& shard : shards_) total += shard->file().size();
  return total;
}

std::string Checkpoint::stamp() const {
  Hash hash;
  for (const auto& shard : shards_) hash.add(shard->file().stamp());
  if (adapter_folder_) hash.add(adapter_stamp_);
  return hash.text();
}

std::vector<std::string> Checkpoint::files() const {
  return map_to_vector<std::string>(
      shards_, [](const auto& shard) { return shard->file().path().filename(); });
}

std::vector<TensorInfo> Checkpoint::tensors() const {
  std::vector<TensorInfo> result;
  for (const auto& entry : shard_of_) {
    if (!unlisted_.contains(entry.first)) result.push_back(*find(entry.first));
  }
  return result;
}

void Checkpoint::substitute(const TensorInfo& whole, const std::vector<TensorInfo>& parts,
                            Reader reader) {
  for (const TensorInfo& part : parts) unlisted_.insert(part.name);
  shard_of_[whole.name] = shard_of_.at(parts[0].name);
  substitutes_[whole.name] = {whole, std::move(reader)};
}

void Checkpoint::rearrange(const Rearrangement& changes) {
  if (changes.views.empty() && changes.hidden.empty()) return;
  const auto before = std::make_shared<const Checkpoint>(*this);
  rearranged_ = true;
  for (const std::string& name : changes.hidden) {
    shard_of_.erase(name);
    substitutes_.erase(name);
    stored_names_.erase(name);
  }
  for (const Rearrangement::View& view : changes.views) {
    const std::string& name = view.tensor.name;
    if (!shard_of_.emplace(name, before->shard_of_.at(view.source)).second) {
      throw InputError("{} duplicates {}. Export the model again.", before->place_of(view.source),
                       place_of(name));
    }
    const auto earlier = before->stored_names_.find(view.source);
    const std::string& stored =
        earlier == before->stored_names_.end() ? view.source : earlier->second;
    if (stored != name) stored_names_[name] = stored;
    substitutes_[name] = {
        view.tensor, [before, source = view.source, reader = view.read](
                         const TensorStore& /*store*/, int64_t offset, std::span<std::byte> bytes) {
          return reader ? reader(*before, offset, bytes) : before->read(source, offset, bytes);
        }};
  }
}

void Checkpoint::use_head_as_embedding(const std::string& head, const std::string& embedding,
                                       bool keeps_head) {
  const auto stored = std::make_shared<const Checkpoint>(*this);
  const Reader reader = [stored, head](const TensorStore& /*store*/, int64_t offset,
                                       std::span<std::byte> bytes) {
    stored->read(head, offset, bytes);
  };
  substitutes_[embedding] = {TensorInfo{embedding, at(head).dtype, at(head).shape}, reader};
  shard_of_[embedding] = shard_of_.at(head);
  if (keeps_head) {
    adapter_growth_ += at(head).bytes();  // `file_bytes` counts every tensor that is listed.
  } else {
    shard_of_.erase(head);
    substitutes_.erase(head);
  }
  tied_names_ = {head, embedding};
}

Checkpoint Checkpoint::adapted(const Adaptation& adaptation) const {
  Checkpoint result = *this;
  result.adapter_folder_ = adaptation.adapter_folder;
  result.tokenizer_folder_ = adaptation.tokenizer_folder;
  result.adapter_stamp_ = adaptation.stamp;
  result.config_ = adaptation.config;
  for (const TensorInfo& tensor : adaptation.tensors) {
    const TensorInfo* before = find(tensor.name);
    result.adapter_growth_ += tensor.bytes() - (before != nullptr ? before->bytes() : 0);
    result.adapted_.insert(tensor.name);
    result.add_virtual(tensor, adaptation.read);
  }
  return result;
}

Checkpoint Checkpoint::planned(Json config, const std::vector<TensorInfo>& tensors,
                               const NamedReader& read) const {
  Checkpoint result;
  result.folder_ = folder_;
  result.shards_ = shards_;
  result.config_ = std::move(config);
  for (const TensorInfo& tensor : tensors) result.add_virtual(tensor, read);
  return result;
}

void Checkpoint::add_virtual(const TensorInfo& tensor, const NamedReader& read) {
  shard_of_.emplace(tensor.name, 0);
  substitutes_[tensor.name] = {
      tensor,
      [read, name = tensor.name](const TensorStore& /*store*/, int64_t offset,
                                 std::span<std::byte> bytes) { read(name, offset, bytes); }};
}

const TensorInfo* Checkpoint::find(const std::string& name) const {
  if (substitutes_.contains(name)) return &substitutes_.at(name).first;
  const auto shard = shard_of_.find(name);
  return shard == shard_of_.end() ? nullptr : &shards_[shard->second]->tensors().at(name);
}

std::string Checkpoint::place_of(const std::string& name) const {
  const std::string file = shards_[shard_of_.at(name)]->file().path();
  if (stored_names_.contains(name) && !adapted_.contains(name))
    return fmt::format("{}: `{}` (read as `{}`)", file, stored_names_.at(name), name);
  if (!adapted_.contains(name)) return fmt::format("{}: `{}`", file, name);
  return fmt::format("{}, merged with the adapter in {}: `{}`", file, adapter_folder_->string(),
                     name);
}

void Checkpoint::read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const {
  if (substitutes_.contains(name)) return substitutes_.at(name).second(*this, offset, bytes);
  shards_[shard_of_.at(name)]->read(name, offset, bytes);
}

Tensor Checkpoint::fetch_raw(Backend& backend, const std::string& name, int64_t offset,
                             const Shape& shape) const {
  Tensor tensor = backend.staging(at(name).dtype, shape);
  const std::span<std::byte> bytes = tensor.bytes();
  parallel_for(std::ssize(bytes), kPieceBytes, [&](int64_t begin, int64_t end) {
    read(name, offset + begin, bytes.subspan(begin, end - begin));
  });
  return tensor;
}

bool Checkpoint::identical(const std::string& a, const std::string& b) const {
  if (at(a).dtype != at(b).dtype || at(a).shape != at(b).shape) return false;
  std::vector<std::byte> first;
  std::vector<std::byte> second;
  for (int64_t offset = 0; offset < at(a).bytes(); offset += kPieceBytes) {
    first.resize(std::min(kPieceBytes, at(a).bytes() - offset));
    second.resize(first.size());
    read(a, offset, first);
    read(b, offset, second);
    if (std::memcmp(first.data(), second.data(), first.size()) != 0) return false;
  }
  return true;
}

namespace {

Metadata shard_metadata() { return {{"format", "pt"}}; }

std::vector<std::vector<TensorInfo>> fill_shards(const std::vector<TensorInfo>& tensors,
                                                 int64_t shard_bytes) {
  std::vector<std::vector<TensorInfo>> contents(1);
  int64_t filled = 0;
  for (const TensorInfo& tensor : tensors) {
    if (filled > 0 && filled + tensor.bytes() > shard_bytes) {
      contents.emplace_back();
      filled = 0;
    }
    contents.back().push_back(tensor);
    filled += tensor.bytes();
  }
  return contents;
}

}  // namespace

int64_t CheckpointWriter::file_bytes(const std::vector<TensorInfo>& tensors,
                                     const Container& container) {
  return sum_over(fill_shards(tensors, kShardBytes), [&](const std::vector<TensorInfo>& shard) {
    return container.lay_out(shard, shard_metadata()).file_bytes;
  });
}

CheckpointWriter::CheckpointWriter(const fs::path& folder, const std::vector<TensorInfo>& tensors,
                                   int64_t shard_bytes, bool joins, const Container& container) {
  const std::vector<std::vector<TensorInfo>> contents = fill_shards(tensors, shard_bytes);
  int64_t total = 0;
  const bool sharded = contents.size() > 1;
  Json::Members weight_map;
  for (size_t i = 0; i < contents.size(); ++i) {
    const std::string number =
        sharded ? fmt::format("-{:05}-of-{:05}", i + 1, contents.size()) : "";
    const std::string file = fmt::format("model{}{}", number, container.extension());
    shards_.emplace_back(folder / file, contents[i], shard_metadata(), joins, container);
    for (const TensorInfo& tensor : contents[i]) {
      shard_of_[tensor.name] = i;
      weight_map.emplace_back(tensor.name, file);
      total += tensor.bytes();
    }
  }
  if (sharded && !joins) {
    const Json index = Json::object({{"metadata", Json::object({{"total_size", total}})},
                                     {"weight_map", Json::object(weight_map)}});
    const std::string text = index.dump(2) + "\n";
    write_text(folder / kIndexFile, text);
    index_ = {0, std::ssize(text), std::ssize(text), word_sum(0, std::as_bytes(std::span(text)))};
  }
}

void CheckpointWriter::write(const std::string& name, int64_t offset, const Tensor& part) {
  shards_[shard_of_.at(name)].write(name, offset, part.host().bytes());
}

std::vector<int64_t> CheckpointWriter::written() const {
  std::vector<int64_t> counts;
  for (const TensorFileWriter& shard : shards_) shard.count_written(counts);
  return counts;
}

WrittenRangesByFile CheckpointWriter::written_ranges() const {
  WrittenRangesByFile result;
  for (const TensorFileWriter& shard : shards_)
    result[shard.file().path().filename()] = shard.written_ranges();
  if (index_) result[kIndexFile] = {*index_};
  return result;
}

void CheckpointWriter::resume_from(const WrittenRangesByFile& written_ranges) {
  for (TensorFileWriter& shard : shards_) {
    const fs::path& path = shard.file().path();
    if (!written_ranges.contains(path.filename()) ||
        !shard.resume_from(written_ranges.at(path.filename())))
      throw InputError(
          "{} was started with different tensors. To resume, pass the --runtime that the job was "
          "started with (`none` if that release had no such flag), or delete {} to start again.",
          path.string(), path.parent_path().parent_path().string());
  }
  if (written_ranges.contains(kIndexFile)) index_ = written_ranges.at(kIndexFile).at(0);
}

void CheckpointWriter::finish(std::span<const int64_t> counts) {
  for (TensorFileWriter& shard : shards_) shard.finish(&counts);
}

}  // namespace burnish
