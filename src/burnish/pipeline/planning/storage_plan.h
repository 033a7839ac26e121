#pragma once

#include "pipeline/planning/plan.h"

namespace burnish {

/// Where the non-zero values of a weight are, or its non-zero codes.
struct NonzeroCounts {
  std::vector<int64_t> counts;  // In each row.
  bool two_of_four = true;

  /// Appends later rows.
  NonzeroCounts& operator+=(const NonzeroCounts& other);
};
using Counter =
    std::function<std::vector<NonzeroCounts>(const std::vector<const StoredWeight*>& weights)>;

/// What can be told before the weights exist: throws InputError if a selector matches nothing, or
/// if the format holds none of the layers as `before` leaves them. That may be null.
std::vector<SelectorMatch> check_storage(const SparseStorage& storage, const Source& source,
                                         const Plan* before, Log& log);

/// For modifiers that all have one format. No weight changes, so a layer that does not suit stays
/// as it is, with a message. If all do, the plan has no `sparse_modules`.
Plan plan_storage(const std::vector<SparseStorage>& storages, const Source& source,
                  const Counter& counter, Log& log);

}  // namespace burnish
