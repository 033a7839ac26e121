#pragma once

#include <optional>

#include "context/job.h"
#include "data/sampling.h"

namespace burnish {

/// The dataset that a model samples for itself.
inline constexpr const char* kSelf = "self";
inline constexpr int64_t kMaxSamples = 1 << 20;

/// `requested`, or the default for that dataset, within the model's context. The tokens of images
/// count only against a limit that was requested. Throws InputError.
RowLimit row_limit(const Model& model, const std::string& dataset,
                   std::optional<int64_t> requested);

/// Throws InputError for a dataset that cannot be read so, whatever the model. So a mistyped path
/// does not wait for a download.
void check_dataset(const std::string& dataset, const DatasetOptions& options);

/// For every rank, the rows that meet a demand. Throws InputError if there are none.
DrawnRows read_dataset(Job& job, const Model& model, const std::string& dataset,
                       const DatasetOptions& options, Demand demand);

/// Gives every rank the first one's rows, which the model has admitted.
void share_rows(Ranks& ranks, const Model& model, TokenRows& rows);

/// Cuts the rows that were chosen to the limit, and tells the user what they are used for. Throws
/// InputError if they all had images, and none is left.
void settle_rows(Job& job, TokenRows& rows, RowLimit limit, std::string_view purpose);

}  // namespace burnish
