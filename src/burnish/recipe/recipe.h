#pragma once

#include "algorithms/algorithm.h"
#include "burnish/compress.h"
#include "formats/dialect.h"

namespace burnish {

/// What the user asked for, checked as far as is possible without a model.
struct Recipe {
  /// A preset, and the layers that it is for.
  struct Group {
    std::string scheme_name;
    Encoding encoding;
    Selector targets;
  };

  /// Throws InputError.
  static Recipe from_options(const CompressOptions& options);

  /// Whether the job has to run the model on data.
  [[nodiscard]] bool calibrates() const;

  std::vector<Group> groups;  // The first is for all linear layers; of the others, the last wins.
  bool group_size_is_fixed = false;  // Otherwise it may shrink to suit the model.
  const Algorithm* algorithm = nullptr;
  std::vector<Selector> ignore;
};

}  // namespace burnish
