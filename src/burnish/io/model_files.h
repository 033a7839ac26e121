#pragma once

// Decides which files in a folder belong to the model. A model's folder is often also a working
// folder with data, logs and keys, so a file belongs only if its name or a config says so.

#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace burnish {

/// The kind of a file, judged by its name.
enum class FileKind {
  kOther,
  kWeights,       // The model's own weights in any form, and the configs that describe them.
  kDocument,      // The model card, the licence and the like, which no runtime reads.
  kTokenizer,     // A vocabulary, or the tokenizer's settings.
  kChatTemplate,  // A chat template in a file of its own.
  kProcessor,     // The preprocessing settings for images, video or audio.
  kSettings,      // The settings for generation or for sentence-transformers.
  kCode,          // Python files with the usual names of a model's custom code.
  kHead,          // Weights that the model's code loads beside the main ones.
};

/// `name` is a path relative to the model's folder. Letter case does not matter.
FileKind kind_of_file(const std::string& name);

/// Whether an untrusted relative path is certain to stay inside the folder that it is relative to.
bool stays_below(const std::string& path);

/// The files that a model needs besides its `config.json` and its main weights. All paths are
/// relative to the model's folder.
struct ModelFiles {
  /// Reads the folder's configs and code, and runs nothing. `remote` lists files that belong in the
  /// folder but have not been downloaded.
  explicit ModelFiles(const fs::path& folder, const std::set<std::string>& remote = {});

  /// A file that a config requires but that does not exist.
  struct Missing {
    std::string file;
    std::string named_by;
  };

  std::set<std::string> needed;
  std::vector<Missing> missing;
  /// All other files, sorted. A folder that holds no needed file is one entry, with a trailing
  /// slash.
  std::vector<std::string> others;
};

/// Returns glob patterns for paths that may be large and usually hold the weights in another
/// format. Such files are downloaded only if ModelFiles needs them.
const std::vector<std::string>& other_weight_patterns();

/// Whether `text` matches any of the glob `patterns`.
bool matches_any(const std::vector<std::string>& patterns, const std::string& text);

}  // namespace burnish
