#pragma once

#include <set>
#include <tuple>

#include "burnish/compress.h"
#include "model/layer_index.h"

namespace burnish {

/// Finds what the selectors of every modifier and flag stand for, and keeps a record of it.
///
/// Recipes spell a module as transformers has loaded it, which has changed between its releases and
/// need not be the checkpoint's spelling. A selector is tried on each spelling in turn, and the
/// first in which it matches anything counts.
class Matcher {
 public:
  struct Module {
    std::string name;
    std::string class_name;
    const LinearLayer* layer = nullptr;  // Null if it cannot be quantized.
  };
  struct Hit {
    const Module* module;
    Selector::Match kind;
  };
  using Hits = std::vector<Hit>;

  enum class Reach {
    kDefaultLayers,  // Those of LayerIndex::sets.
    kLayers,         // Heads, embeddings, routers and towers too.
    kBlocks,         // The same, each also by the name of anything that holds it.
    kModules,        // Norms and attention too.
  };

  /// The result points into `survey`.
  Matcher(const Source& source, const LayerIndex& layer_index, Log& log);

  /// Throws InputError, with the nearest name, if it matches nothing.
  Hits require(const Target& target, Reach reach);
  /// The names of the modules that an `ignore` list takes. An entry that takes none is a warning.
  std::map<std::string, const Target*> ignored(const std::vector<Target>& targets);
  /// Selectors that take the same modules by their proper names, as a runtime will read them.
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
  /// False if that entry is on record already.
  bool remember(const Target& target, bool ignores, const Hits& hits);

  std::vector<Module> modules_;
  std::vector<Names> spellings_;
  std::set<std::string> classes_;  // Of those modules, and of the blocks that hold them.
  std::string class_stem_;
  MatchBudget budget_;
  Log& log_;
  int idle_entries_ = 0;  // Of `ignore` lists, which took nothing.
  std::vector<SelectorMatch> record_;
  std::set<std::tuple<std::string, std::string, bool>> recorded_;
};

}  // namespace burnish
