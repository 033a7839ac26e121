#pragma once

#include <optional>

#include "jobs/job.h"

namespace burnish {

/// The dataset that a model samples for itself.
inline constexpr const char* kSelf = "self";
inline constexpr int64_t kMaxSamples = 1 << 20;

/// `requested`, or the default for that dataset, within the model's context. Throws InputError.
int64_t row_length(const Model& model, const std::string& dataset,
                   std::optional<int64_t> requested);

/// Throws InputError unless `dataset` is empty, "self", or a file of a kind that can be read.
/// It needs no model, so a mistyped path does not wait for a download.
void check_dataset_name(const std::string& dataset);

/// A dataset file's rows, in order: plain text in windows of `length` tokens, other rows whole.
/// Throws InputError if there are none.
TokenRows read_dataset(Job& job, const Model& model, const std::string& dataset, int64_t length);

/// Cuts the rows that were chosen to `length`, and tells the user what they are used for.
void settle_rows(Log& log, TokenRows& rows, int64_t length, std::string_view purpose);

}  // namespace burnish
