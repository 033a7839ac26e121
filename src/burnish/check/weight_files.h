#pragma once

#include "check/findings.h"
#include "io/checkpoint.h"

namespace burnish {

/// A folder's config, index and shards. Each file is checked separately, whereas Checkpoint would
/// stop at the first error.
class WeightFiles {
 public:
  /// Throws InputError if the folder holds no trace of a model in safetensors.
  WeightFiles(fs::path folder, Findings& findings);

  /// Null if the config cannot be read.
  [[nodiscard]] const Json& config() const { return config_; }
  /// Whether the config and all the shards can be read.
  [[nodiscard]] bool opens() const { return opens_; }
  /// Does not throw if `opens()` is true, even if the index is wrong. The checkpoint must not
  /// outlive this object.
  [[nodiscard]] Checkpoint open() const;

  /// Replaces the temporary folder in a message about the opened checkpoint with the path that the
  /// user gave.
  [[nodiscard]] std::string with_original_path(std::string message) const;

 private:
  using TensorFiles = std::map<std::string, std::string>;  // The file of each tensor.

  void read_config(Findings& findings);
  void read_mistral(Findings& findings);
  void read_sharded(Findings& findings);
  void read_shard(const std::string& file, Findings& findings);
  /// Compares the index with the shards. Returns whether Checkpoint would accept the index.
  bool compare(const TensorFiles& listed, const Json& index, Findings& findings) const;
  void find_strays(Findings& findings) const;
  void mirror_with_correct_index();

  fs::path folder_;
  std::set<std::string> files_;   // All the safetensors files.
  std::set<std::string> shards_;  // The files that hold the model's weights.
  Json config_;
  TensorFiles tensor_files_;
  int64_t tensor_bytes_ = 0;
  bool opens_ = true;
  /// A folder with links to the same files and a correct index.
  std::optional<TemporaryFolder> mirror_;
};

}  // namespace burnish
