#pragma once

#include "algorithms/algorithm.h"
#include "burnish/compress.h"
#include "formats/selector.h"

namespace burnish {

/// What the user asked for, checked as far as is possible without a model.
struct Recipe {
  /// Throws InputError.
  static Recipe from_options(const CompressOptions& options);

  std::string scheme_name;
  Scheme scheme;
  bool group_size_is_fixed = false;  // Otherwise it may shrink to suit the model.
  const Algorithm* algorithm = nullptr;
  std::vector<Selector> ignore;
};

}  // namespace burnish
