#pragma once

#include "check/findings.h"
#include "io/checkpoint.h"

namespace burnish {

/// A folder's config, index and shards. Each is looked at on its own, where Checkpoint would stop
/// at the first that is wrong.
class WeightFiles {
 public:
  /// Throws InputError if the folder holds no trace of a model in safetensors.
  WeightFiles(fs::path folder, Findings& findings);

  /// Null if it cannot be read.
  [[nodiscard]] const Json& config() const { return config_; }
  /// Whether the config and all the shards can be.
  [[nodiscard]] bool opens() const { return opens_; }
  /// Then this does not throw, even if the index is wrong. It must not outlive these files.
  [[nodiscard]] Checkpoint open() const;

  /// A message about that checkpoint, with the path that the user gave.
  [[nodiscard]] std::string in_own_terms(std::string message) const;

 private:
  using Places = std::map<std::string, std::string>;  // The file of each tensor.

  void read_config(Findings& findings);
  void read_mistral(Findings& findings);
  void read_sharded(Findings& findings);
  void read_shard(const std::string& file, Findings& findings);
  /// Returns whether Checkpoint would take that index.
  bool compare(const Places& listed, const Json& index, Findings& findings) const;
  void find_strays(Findings& findings) const;
  void stand_in();

  fs::path folder_;
  std::set<std::string> files_;   // All the safetensors files,
  std::set<std::string> shards_;  // and those that are the model.
  Json config_;
  Places places_;
  int64_t tensor_bytes_ = 0;
  bool opens_ = true;
  std::optional<TemporaryFolder> stand_in_;  // Links to the same files, beside a true index.
};

}  // namespace burnish
