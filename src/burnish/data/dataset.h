#pragma once

#include <optional>

#include "data/companion.h"
#include "data/sampling.h"
#include "execution/context.h"
#include "model/model.h"

namespace burnish {

/// The dataset that a model samples for itself.
inline constexpr const char* kSelf = "self";
inline constexpr int64_t kMaxSamples = 1 << 20;

/// `requested`, or the default for that dataset, within the model's context. The tokens of images
/// count only against a limit that was requested. Throws InputError.
LengthLimit length_limit(const Model& model, const std::string& dataset,
                         std::optional<int64_t> requested);

/// Throws InputError for a dataset that cannot be read so, whatever the model. So a mistyped path
/// does not wait for a download.
void check_dataset(const std::string& dataset, const DatasetOptions& options);

/// For every rank, the rows that meet a demand. Throws InputError if there are none.
DrawnSamples read_dataset(Context& context, Companion& companion, const Model& model,
                          const std::string& dataset, const DatasetOptions& options,
                          SampleDemand demand);

/// Gives every rank the first one's rows, which the model has admitted.
void broadcast_samples(Ranks& ranks, const Model& model, Samples& rows);

/// Cuts the rows that were chosen to the limit, and tells the user what they are used for. Throws
/// InputError if they all had images, and none is left.
void finalize_samples(Context& context, Samples& rows, LengthLimit limit, std::string_view purpose);

inline Companion::Reader reader_of(const Model& model) {
  return {model.checkpoint().tokenizer_folder(), model.spec().tower != nullptr};
}

}  // namespace burnish
