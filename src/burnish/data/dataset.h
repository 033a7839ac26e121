#pragma once

#include <optional>

#include "data/companion.h"
#include "data/sampling.h"
#include "execution/context.h"
#include "model/model.h"

namespace burnish {

/// The name of the dataset that a model generates for itself.
inline constexpr const char* kSelf = "self";
inline constexpr int64_t kMaxSamples = 1 << 20;

/// Returns the `requested` length, or the default for the dataset, which must fit in the model's
/// context. Image tokens count only against a requested limit. Throws InputError.
LengthLimit length_limit(const Model& model, const std::string& dataset,
                         std::optional<int64_t> requested);

/// Throws InputError if the dataset cannot be read with these options, whatever the model. This
/// check runs early, so that a mistyped path does not wait for a download.
void check_dataset(const std::string& dataset, const DatasetOptions& options);

/// Returns, on every rank, the samples that meet `demand`. Throws InputError if there are none.
DrawnSamples read_dataset(Context& context, Companion& companion, const Model& model,
                          const std::string& dataset, const DatasetOptions& options,
                          SampleDemand demand);

/// Sends rank 0's samples to every rank. They must have passed Model::prepare_sample.
void broadcast_samples(Ranks& ranks, const Model& model, Samples& samples);

/// Truncates the chosen samples to `limit`, and logs what they are used for. Throws InputError if
/// every sample had images and truncation removed them all.
void finalize_samples(Context& context, Samples& samples, LengthLimit limit,
                      std::string_view purpose);

inline Companion::Reader reader_of(const Model& model) {
  return {model.checkpoint().tokenizer_folder(), model.spec().tower != nullptr};
}

}  // namespace burnish
