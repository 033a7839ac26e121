#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace burnish {

/// Everything in a model's folder besides its weights and config: tokenizer, licence and so on.
struct SideFiles {
  /// Lists a folder, but for the files that are `replaced`. Throws InputError for a broken link.
  explicit SideFiles(fs::path source, const std::vector<std::string>& replaced = {});

  /// Copies them byte for byte. A link becomes the file that it points to.
  void copy_to(const fs::path& destination) const;

  fs::path folder;
  std::vector<fs::path> kept;         // Relative to the folder.
  std::vector<std::string> left_out;  // The weights in other forms.
  int64_t bytes = 0;                  // Of those kept.
};

/// Shell patterns for the paths that hold a model's weights in some other form. These are neither
/// copied nor downloaded.
const std::vector<std::string>& other_weight_patterns();

}  // namespace burnish
