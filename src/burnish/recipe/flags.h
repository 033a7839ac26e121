#pragma once

#include "burnish/compress.h"
#include "model/layer_index.h"
#include "recipe/recipe.h"

namespace burnish {

/// The recipe that `options` names, or the one that its flags stand for. Throws InputError.
Recipe recipe_of(const CompressOptions& options, Log& log);

/// What --method and --prune take.
std::vector<std::string> method_names();
std::vector<std::string> pruner_names();

/// Those that were given, by name. They may stand beside a recipe.
Json sparsity_flags(const CompressOptions& options);

/// What flags leave dense without being asked to, as few selectors.
std::vector<std::string> spared_selectors(const LayerIndex& layer_index, bool with_embeddings);

/// The text of a stage that means what `flags` do on a model whose `spared` modules stay dense.
std::string spell_out(const Recipe& flags, const std::vector<std::string>& spared);
std::string spell_out(const Pruning& flags, const std::vector<std::string>& spared);
std::string spell_out(const SparseStorage& flags);

/// What stands for `text`, the whole text of `recipe`, in the identity of an unfinished job. The
/// first release's flags put SmoothQuant before `refine` and `distill` with integer inputs. The key
/// still has those lines, so that a job which that release began can be resumed.
std::string resume_key(const Recipe& recipe, std::string text);

}  // namespace burnish
