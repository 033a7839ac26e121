#pragma once

#include "runtimes/runtime_view.h"
#include "runtimes/vllm_kernels.h"

namespace burnish {

/// How vLLM's tensor parallelism divides a model, by its family or else by its layers' names.
/// Towers, routers and heads count as whole, since vLLM can pad or copy those.
class VllmDivision {
 public:
  explicit VllmDivision(const RuntimeView& view);

  [[nodiscard]] bool is_known() const { return !heads_.empty(); }
  /// What of the model itself so many ranks do not divide, such as "9 heads". Empty if they do.
  [[nodiscard]] std::string misfit(int64_t ranks) const;
  /// Gives `product` the rows and columns of one rank's share of a set.
  void cut(const std::vector<QuantizedLayer>& set, int64_t ranks, VllmProduct& product) const;

 private:
  enum Axis { kWhole, kRows, kKeyRows, kColumns };
  struct Share {
    Axis axis = kWhole;
    int64_t kv_heads = 1;
  };

  void describe(const Model& model);
  void guess(const RuntimeView& view);

  std::map<std::string, Share> shares_;
  std::set<std::pair<int64_t, int64_t>> heads_;  // Of queries, and of keys.
  std::set<int64_t> widths_;
};

}  // namespace burnish
