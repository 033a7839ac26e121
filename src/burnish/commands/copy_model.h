#pragma once

// The Python API writes files only through these functions.

#include "base/file.h"
#include "burnish/runtime.h"

namespace burnish {

/// Publishes a copy of a model, with its report if it has one, in place of any earlier output,
/// which may be the model itself.
/// `edits` is a JSON object that gives new entries for config.json and generation_config.json,
/// under those names. Throws Error as a job does, and then leaves `output` as it was.
void copy_model(const fs::path& model, const fs::path& output, const std::string& edits,
                const Runtime& runtime);

/// Throws the Error that a job would throw if it cannot write a copy of `model` to `output`.
void require_writable(const std::string& model, const std::string& adapter, const fs::path& output,
                      const Runtime& runtime);

/// Throws InputError if `output` is the folder `source`.
void require_not_source(const fs::path& output, const fs::path& source, const Runtime& runtime);

/// Adds a model's side files to a folder that lacks them. `model` is a folder, or a hub id whose
/// weights are then not downloaded. The tokenizer is left out if the two vocabularies differ in
/// size.
void copy_side_files(const std::string& model, const std::string& revision, const fs::path& folder,
                     const Runtime& runtime);

/// Downloads one revision of a model from the hub, and returns its folder in the cache.
fs::path download_model(const std::string& hub_id, const std::string& revision,
                        const Runtime& runtime);

}  // namespace burnish
