#pragma once

#include <deque>
#include "pipeline/planning/storage_plan.h"

namespace burnish {

/// A recipe as steps, each of which makes one checkpoint from the one before: pruning, training and
/// the edits between them, then the other edits with all quantization, and last sparse storage.
class Pipeline {
 public:
  /// Holds every step to the source's headers, and throws InputError if they do not suit. All
  /// arguments must outlive this.
  Pipeline(const Recipe& recipe, const Source& source, Log& log);

  [[nodiscard]] size_t size() const { return plans_.size() + storages_.size(); }
  /// Those of the steps but storage, as if each started from the source, less any experts
  /// that have been dropped.
  [[nodiscard]] const std::vector<Plan>& plans() const { return plans_; }
  [[nodiscard]] const std::vector<SelectorMatch>& storage_selectors() const {
    return storage_selectors_;
  }
  /// Throws InputError if vLLM would refuse the output on that GPU.
  void require_served(const std::string& gpu);
  /// These two are as CompressResult has them.
  [[nodiscard]] std::vector<RuntimeSupport> runtimes() const;
  [[nodiscard]] std::vector<int64_t> tensor_parallel_sizes() const;
  /// The text to save beside the output.
  [[nodiscard]] std::string recipe_text() const;
  /// The modules that have been pruned by the end of a step.
  [[nodiscard]] std::map<std::string, Structure> pruned_after(size_t step) const;
  /// Those among them that a step of training adds. Until their ramp starts, nothing holds any
  /// zeros that they had in the source.
  [[nodiscard]] std::set<std::string> first_pruned_in_training(size_t step) const;

  /// That of a step, given the checkpoint that it starts from.
  Plan plan(size_t step, const Source& from, const Counter& counter);

 private:
  [[nodiscard]] std::map<std::string, Structure> pruned_before(size_t step) const;
  Plan plan_work(size_t step, const Source& from);
  void check_storages(const Source& source);

  const Recipe& recipe_;
  std::set<std::string> said_;
  Log log_;                      // Passes on each message once, since a step is planned twice.
  std::deque<Source> outlines_;  // Of what is left after that.
  std::vector<Plan> plans_;
  const Source* last_source_ = nullptr;               // That of the last of those.
  std::vector<std::vector<SparseStorage>> storages_;  // By format.
  std::vector<SelectorMatch> storage_selectors_;
};

}  // namespace burnish
