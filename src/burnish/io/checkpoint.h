#pragma once

#include <optional>
#include <set>

#include "base/json.h"
#include "io/tensor_store.h"

namespace burnish {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kIndexFile = "model.safetensors.index.json";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

struct ShardIndex {
  Json json;
  std::map<std::string, std::string> files;  // Of each tensor.
};

/// Both throw InputError for a file past the limits, and the second for a shard in another folder.
Json read_config(const fs::path& path);
ShardIndex read_index(const fs::path& path);

/// The names of a folder's safetensors files, but for hidden ones, such as macOS leaves.
std::set<std::string> list_weight_files(const fs::path& folder);
/// The one of them that holds all the weights, unless they are in shards. An adapter's file is
/// never that one.
std::optional<std::string> single_weight_file(const fs::path& folder);

/// A Hugging Face model folder: its config, and its tensors in one file or several. Opening reads
/// headers only, and throws InputError if they disagree with the files or the index. A folder in
/// Mistral's own format is shown as the Hugging Face model that computes the same.
class Checkpoint final : public TensorStore {
 public:
  explicit Checkpoint(const fs::path& folder);
  /// For a folder whose config has not been written yet.
  Checkpoint(fs::path folder, Json config);
  /// The tensors of one file, with no config.
  static Checkpoint of_file(const fs::path& file);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  /// The folder of the LoRA adapter that is merged into the weights, if there is one.
  [[nodiscard]] const std::optional<fs::path>& adapter_folder() const { return adapter_folder_; }
  /// Where the tokenizer and chat template are: `folder`, unless an adapter brings its own or
  /// transformers could not load them from there.
  [[nodiscard]] const fs::path& tokenizer_folder() const {
    return tokenizer_folder_.empty() ? folder_ : tokenizer_folder_;
  }
  void set_tokenizer_folder(fs::path folder) { tokenizer_folder_ = std::move(folder); }
  [[nodiscard]] const Json& config() const { return config_; }
  /// The size of the safetensors files, with what an adapter adds to their tensors.
  [[nodiscard]] int64_t file_bytes() const;

  /// Changes if they do, and also if they are copied or touched. It covers an adapter's files.
  [[nodiscard]] std::string stamp() const;
  /// Their names.
  [[nodiscard]] std::vector<std::string> files() const;

  /// In order of name.
  [[nodiscard]] std::vector<TensorInfo> tensors() const;

  [[nodiscard]] std::string place() const override { return folder_; }
  [[nodiscard]] std::string place_of(const std::string& name) const override;
  [[nodiscard]] const TensorInfo* find(const std::string& name) const override;
  using TensorStore::read;
  void read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const override;
  Tensor fetch_raw(Backend& backend, const std::string& name, int64_t offset,
                   const Shape& shape) const override;

  /// From now on, `parts` are listed as the one tensor `whole`, whose bytes `reader` makes of them.
  using Reader =
      std::function<void(const TensorStore& store, int64_t offset, std::span<std::byte> bytes)>;
  void substitute(const TensorInfo& whole, const std::vector<TensorInfo>& parts, Reader reader);

  /// Tensors that are to be shown under other names, or in another type, shape or order.
  struct Rearrangement {
    struct View {
      TensorInfo tensor;
      std::string source;  // The tensor that it is made from, which messages name.
      Reader read;  // It sees the tensors as they were. If null, the source's bytes are read.
    };

    void replace(const std::string& source, TensorInfo tensor, Reader read = nullptr) {
      hidden.insert(source);
      views.push_back({std::move(tensor), source, std::move(read)});
    }

    std::vector<View> views;
    std::set<std::string> hidden;
  };
  /// Throws InputError if two tensors would have the same name.
  void rearrange(const Rearrangement& changes);
  /// Whether the tensors differ from those in the files, so that the config would not suit a copy.
  [[nodiscard]] bool is_rearranged() const { return rearranged_; }
  /// The tensors of a folder in Mistral's format that are not shown.
  [[nodiscard]] const std::vector<std::string>& unread() const { return unread_; }
  /// Lists a tied head's stored tensor under the embedding's name, and under its own too if
  /// `keeps_head` is set.
  void use_head_as_embedding(const std::string& head, const std::string& embedding,
                             bool keeps_head);
  struct TiedNames {
    std::string head;
    std::string embedding;
  };
  /// The names that `use_head_as_embedding` was given, if it was called.
  [[nodiscard]] const std::optional<TiedNames>& head_as_embedding() const { return tied_names_; }

  /// What merging an adapter changes.
  struct Adaptation {
    fs::path adapter_folder;
    fs::path tokenizer_folder;
    std::string stamp;  // Of the adapter's files.
    Json config;
    std::vector<TensorInfo> tensors;  // They replace those of the same names, or are new.
    std::function<void(const std::string& name, int64_t offset, std::span<std::byte> bytes)> read;
  };
  [[nodiscard]] Checkpoint adapted(const Adaptation& adaptation) const;

  /// A view with another config and only these tensors, each the start of one of the same name.
  /// This checkpoint must outlive it.
  [[nodiscard]] Checkpoint narrowed(Json config, const std::vector<TensorInfo>& tensors) const;

  /// Whether two tensors have the same type, shape and bytes.
  [[nodiscard]] bool identical(const std::string& a, const std::string& b) const;

 private:
  Checkpoint() = default;

  static Checkpoint of_mistral_folder(const fs::path& folder);
  void open_shards(const fs::path& index);
  void add_shard(const fs::path& path);

  fs::path folder_;
  Json config_;
  std::vector<std::shared_ptr<const SafetensorsReader>> shards_;  // Copies share open files.
  std::map<std::string, size_t> shard_of_;
  std::map<std::string, std::pair<TensorInfo, Reader>> substitutes_;
  std::set<std::string> unlisted_;
  bool rearranged_ = false;
  std::map<std::string, std::string> stored_names_;  // Of the tensors that were renamed.
  std::vector<std::string> unread_;
  std::optional<TiedNames> tied_names_;

  std::optional<fs::path> adapter_folder_;
  fs::path tokenizer_folder_;
  std::string adapter_stamp_;
  std::set<std::string> adapted_;  // The tensors that the adapter changes.
  int64_t adapter_growth_ = 0;     // In bytes.
};

/// By the name of each file.
using FileTallies = std::map<std::string, std::vector<WrittenRange>>;

/// Writes the tensors of a checkpoint: one file, or shards and their index.
class CheckpointWriter {
 public:
  static constexpr int64_t kShardBytes = 5'000'000'000;

  /// `tensors` lists all that will be written. Shards are filled in that order. One that `joins`
  /// writes into the files that another has made.
  CheckpointWriter(const fs::path& folder, const std::vector<TensorInfo>& tensors,
                   int64_t shard_bytes = kShardBytes, bool joins = false);

  /// The size that the safetensors files would have.
  static int64_t file_bytes(const std::vector<TensorInfo>& tensors);

  /// Writes a tensor, or the part that belongs `offset` bytes into it. Thread-safe.
  void write(const std::string& name, int64_t offset, const Tensor& part);
  /// The bytes that this writer has given each tensor.
  [[nodiscard]] std::vector<int64_t> written() const;
  [[nodiscard]] FileTallies tallies() const;
  /// Takes over from the writer that had these. Throws InputError if it wrote other tensors.
  void go_on_from(const FileTallies& tallies);
  /// Syncs the files. Every tensor must be complete, by that count or by its sum over all writers.
  void finish() { finish(written()); }
  void finish(std::span<const int64_t> counts);

 private:
  std::vector<SafetensorsWriter> shards_;
  std::optional<WrittenRange> index_;
  std::map<std::string, size_t> shard_of_;
};

}  // namespace burnish
