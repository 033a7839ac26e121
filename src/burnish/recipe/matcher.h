#pragma once

#include <set>
#include <tuple>

#include "burnish/compress.h"
#include "model/layer_index.h"

namespace burnish {

/// Matches the selectors of modifiers and flags to a model's modules, and records the matches.
///
/// Recipes name a module as transformers loads it, which has changed between its releases and may
/// differ from the checkpoint. A selector is tried on each naming in turn, and the first naming in
/// which it matches anything is used.
class Matcher {
 public:
  struct Module {
    std::string name;
    std::string class_name;
    const LinearLayer* layer = nullptr;  // It is null if the module cannot be quantized.
  };
  struct Hit {
    const Module* module;
    Selector::Match kind;
  };
  using Hits = std::vector<Hit>;

  enum class Reach {
    kDefaultLayers,  // The layers of LayerIndex::sets.
    kLayers,         // Also heads, embeddings, routers and towers.
    kBlocks,         // Like kLayers, and a layer also matches by the name of any parent module.
    kModules,        // Also norms and attention modules.
  };

  /// The matcher points into `layer_index`.
  Matcher(const Source& source, const LayerIndex& layer_index, Log& log);

  /// Throws InputError, with the nearest name, if the target matches nothing.
  Hits require(const Target& target, Reach reach);
  /// The names of the modules that an `ignore` list matches. An entry without a match is a warning.
  std::map<std::string, const Target*> ignored(const std::vector<Target>& targets);
  /// Returns selectors that match the same modules by the names that a runtime will use.
  [[nodiscard]] std::vector<Target> respell(const std::vector<Target>& targets) const;

  [[nodiscard]] const std::vector<SelectorMatch>& record() const { return record_; }

 private:
  /// The names that one spelling gives to modules, sorted, with each module's index.
  using Names = std::vector<std::pair<std::string, size_t>>;

  void list_modules(const Source& source, const LayerIndex& layer_index);
  [[nodiscard]] std::span<const Names::value_type> candidates(const Selector& selector,
                                                              const Names& names) const;
  [[nodiscard]] Hits find(const Selector& selector, Reach reach) const {
    return find(selector, reach, budget_);
  }
  [[nodiscard]] Hits find(Selector selector, Reach reach, const MatchBudget& budget) const;
  [[nodiscard]] bool matches_further_in(const Selector& pattern, Reach reach) const;
  [[nodiscard]] std::string advice(const Selector& selector, Reach reach) const;
  /// Returns false if the entry is already recorded.
  bool remember(const Target& target, bool ignores, const Hits& hits);

  std::vector<Module> modules_;
  std::vector<Names> spellings_;
  std::set<std::string> classes_;  // The class names of the modules and of their blocks.
  std::string class_stem_;
  MatchBudget budget_;
  Log& log_;
  int idle_entries_ = 0;  // The number of `ignore` entries that matched nothing.
  std::vector<SelectorMatch> record_;
  std::set<std::tuple<std::string, std::string, bool>> recorded_;
};

}  // namespace burnish
