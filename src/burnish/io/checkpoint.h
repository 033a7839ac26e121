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
  std::map<std::string, std::string> files;  // The shard file of each tensor, by tensor name.
};

/// Both throw InputError for a file that exceeds the size limits. `read_index` also throws for a
/// shard outside the model's folder.
Json read_config(const fs::path& path);
ShardIndex read_index(const fs::path& path);

/// Returns the names of a folder's safetensors files, without hidden files such as macOS leaves.
std::set<std::string> list_weight_files(const fs::path& folder);
/// Returns the file that holds all the weights, or nothing if the checkpoint is sharded. An
/// adapter's file is never returned.
std::optional<std::string> single_weight_file(const fs::path& folder);

/// A Hugging Face model folder: its config, and its tensors in one file or several. Opening reads
/// only the headers, and throws InputError if they disagree with the files or the index. A folder
/// in Mistral's own format is presented as the equivalent Hugging Face model.
class Checkpoint final : public TensorStore {
 public:
  explicit Checkpoint(const fs::path& folder);
  /// Opens a folder whose config has not been written yet.
  Checkpoint(fs::path folder, Json config);
  /// Opens a single file, with no config.
  static Checkpoint of_file(const fs::path& file, const Container& container = safetensors());

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  /// The folder of the LoRA adapter that is merged into the weights, if there is one.
  [[nodiscard]] const std::optional<fs::path>& adapter_folder() const { return adapter_folder_; }
  /// The folder of the tokenizer and chat template. It equals `folder()`, unless an adapter brings
  /// its own tokenizer or transformers could not load the files from there.
  [[nodiscard]] const fs::path& tokenizer_folder() const {
    return tokenizer_folder_.empty() ? folder_ : tokenizer_folder_;
  }
  void set_tokenizer_folder(fs::path folder) { tokenizer_folder_ = std::move(folder); }
  [[nodiscard]] const Json& config() const { return config_; }
  /// The total size of the safetensors files, plus any bytes that an adapter adds to their tensors.
  [[nodiscard]] int64_t file_bytes() const;

  /// A fingerprint of the weight files, including an adapter's. It changes when they are modified,
  /// copied or touched.
  [[nodiscard]] std::string stamp() const;
  /// The names of the safetensors files.
  [[nodiscard]] std::vector<std::string> files() const;

  /// Returns all tensors, sorted by name.
  [[nodiscard]] std::vector<TensorInfo> tensors() const;

  [[nodiscard]] std::string place() const override { return folder_; }
  [[nodiscard]] std::string place_of(const std::string& name) const override;
  [[nodiscard]] const TensorInfo* find(const std::string& name) const override;
  using TensorStore::read;
  void read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const override;
  Tensor fetch_raw(Backend& backend, const std::string& name, int64_t offset,
                   const Shape& shape) const override;

  /// `substitute` lists the one tensor `whole` in place of `parts`. Its bytes come from `reader`,
  /// which can still read the parts.
  using Reader =
      std::function<void(const TensorStore& store, int64_t offset, std::span<std::byte> bytes)>;
  void substitute(const TensorInfo& whole, const std::vector<TensorInfo>& parts, Reader reader);

  /// Changes that present stored tensors under other names, or in another dtype, shape or order.
  struct Rearrangement {
    struct View {
      TensorInfo tensor;
      std::string source;  // The tensor that the view is made from. Error messages name it.
      /// This reads from the checkpoint as it was before the changes. If it is null, the source's
      /// bytes are used unchanged.
      Reader read;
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
  /// Whether the listed tensors differ from the stored ones, in which case the config would not
  /// match a plain copy of the files.
  [[nodiscard]] bool is_rearranged() const { return rearranged_; }
  /// The tensors of a Mistral-format folder that are stored but not listed.
  [[nodiscard]] const std::vector<std::string>& unread() const { return unread_; }
  /// Lists the stored tensor of a tied LM head under the embedding's name. With `keeps_head`, it
  /// also stays listed under its own name.
  void use_head_as_embedding(const std::string& head, const std::string& embedding,
                             bool keeps_head);
  struct TiedNames {
    std::string head;
    std::string embedding;
  };
  /// The names that `use_head_as_embedding` was given, if it was called.
  [[nodiscard]] const std::optional<TiedNames>& head_as_embedding() const { return tied_names_; }

  using NamedReader =
      std::function<void(const std::string& name, int64_t offset, std::span<std::byte> bytes)>;

  /// The changes that merging an adapter makes to a checkpoint.
  struct Adaptation {
    fs::path adapter_folder;
    fs::path tokenizer_folder;
    std::string stamp;  // A fingerprint of the adapter's files.
    Json config;
    std::vector<TensorInfo> tensors;  // Each replaces the tensor of its name, or is new.
    NamedReader read;
  };
  [[nodiscard]] Checkpoint adapted(const Adaptation& adaptation) const;

  /// Returns a checkpoint that is yet to be written from this one. It lists `tensors`, whose bytes
  /// come from `read`. Its messages name this checkpoint's files.
  [[nodiscard]] Checkpoint planned(Json config, const std::vector<TensorInfo>& tensors,
                                   const NamedReader& read) const;

  /// Whether two tensors have the same type, shape and bytes.
  [[nodiscard]] bool identical(const std::string& a, const std::string& b) const;

 private:
  Checkpoint() = default;

  static Checkpoint of_mistral_folder(const fs::path& folder);
  void add_virtual(const TensorInfo& tensor, const NamedReader& read);
  void open_shards(const fs::path& index);
  void add_shard(const fs::path& path, const Container& container = safetensors());

  fs::path folder_;
  Json config_;
  std::vector<std::shared_ptr<const TensorFileReader>> shards_;  // Copies share open files.
  std::map<std::string, size_t> shard_of_;
  std::map<std::string, std::pair<TensorInfo, Reader>> substitutes_;
  std::set<std::string> unlisted_;
  bool rearranged_ = false;
  std::map<std::string, std::string> stored_names_;  // The stored name of each renamed tensor.
  std::vector<std::string> unread_;
  std::optional<TiedNames> tied_names_;

  std::optional<fs::path> adapter_folder_;
  fs::path tokenizer_folder_;
  std::string adapter_stamp_;
  std::set<std::string> adapted_;  // The tensors that the adapter changes.
  int64_t adapter_growth_ = 0;     // The bytes that the adapter adds.
};

/// The written ranges of each file, by file name.
using WrittenRangesByFile = std::map<std::string, std::vector<WrittenRange>>;

/// Writes the tensors of a checkpoint: one file, or shards and their index.
class CheckpointWriter {
 public:
  static constexpr int64_t kShardBytes = 5'000'000'000;

  /// `tensors` lists every tensor that will be written, and shards are filled in that order. With
  /// `joins`, the writer opens files that another writer has created, such as another rank or an
  /// interrupted run.
  CheckpointWriter(const fs::path& folder, const std::vector<TensorInfo>& tensors,
                   int64_t shard_bytes = kShardBytes, bool joins = false,
                   const Container& container = safetensors());

  /// Returns the total size of the files that would hold `tensors`.
  static int64_t file_bytes(const std::vector<TensorInfo>& tensors,
                            const Container& container = safetensors());

  /// Writes a whole tensor, or the part that starts `offset` bytes into it. Thread-safe.
  void write(const std::string& name, int64_t offset, const Tensor& part);
  /// Returns the number of bytes that this writer has written to each tensor.
  [[nodiscard]] std::vector<int64_t> written() const;
  [[nodiscard]] WrittenRangesByFile written_ranges() const;
  /// Resumes from the `written_ranges()` of an interrupted writer. Throws InputError if that writer
  /// had different tensors.
  void resume_from(const WrittenRangesByFile& written_ranges);
  /// Syncs the files, and asserts that every tensor is complete. With several writers, pass the sum
  /// of their `written()` as `counts`.
  void finish() { finish(written()); }
  void finish(std::span<const int64_t> counts);

 private:
  std::vector<TensorFileWriter> shards_;
  std::optional<WrittenRange> index_;
  std::map<std::string, size_t> shard_of_;
};

}  // namespace burnish
