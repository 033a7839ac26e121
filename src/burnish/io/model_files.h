#pragma once

// Which files of a folder belong to the model in it. A model's folder is often also a working
// folder with data, logs and keys, so a file belongs only if its name or a config says so.

#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace burnish {

/// What a file is, as far as its name tells.
enum class FileKind {
  kOther,
  kWeights,       // The model's own weights in any form, and the configs that describe them.
  kDocument,      // The model card, the licence and the like, which no runtime reads.
  kTokenizer,     // A vocabulary, or the tokenizer's settings.
  kChatTemplate,  // In a file of its own.
  kProcessor,     // The settings for images, video or audio.
  kSettings,      // For generation, or for sentence-transformers.
  kCode,          // Python that is named as a model's own code is.
  kHead,          // Weights that the model's code loads beside the main ones.
};

/// `name` is a path relative to the model's folder. Letter case does not matter.
FileKind kind_of_file(const std::string& name);

/// Whether a path that was read from a file can only stand for something below a given folder.
bool stays_below(const std::string& path);

/// The files that a model needs besides its `config.json` and its main weights. All paths are
/// relative to its folder.
struct ModelFiles {
  /// Reads the folder's configs and code, and runs nothing. `remote` lists files that belong in the
  /// folder but have not been downloaded.
  explicit ModelFiles(const fs::path& folder, const std::set<std::string>& remote = {});

  /// A file that a config calls for, and that is not there.
  struct Missing {
    std::string file;
    std::string named_by;
  };

  std::set<std::string> needed;
  std::vector<Missing> missing;
  /// All else, sorted. A folder with nothing needed in it is one entry, which ends in a slash.
  std::vector<std::string> others;
};

/// Shell patterns for the paths that may be large and usually hold a model's weights in some other
/// form. They are downloaded only if ModelFiles needs them.
const std::vector<std::string>& other_weight_patterns();

/// Whether `text` matches one of those shell patterns.
bool matches_any(const std::vector<std::string>& patterns, const std::string& text);

}  // namespace burnish
