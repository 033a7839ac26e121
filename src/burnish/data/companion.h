#pragma once

#include <functional>

#include "base/json.h"
#include "base/log.h"
#include "base/process.h"
#include "burnish/dataset.h"
#include "data/token_set.h"

namespace burnish {

/// A companion that runs in this process, as the Python API's does.
struct CompanionChannel {
  std::function<std::string(const std::string& request)> answer;
  /// The folder of the processor that the companion tokenizes with, if that is not the model's own.
  fs::path processor_folder;
};

/// The Python program that speaks to the Hugging Face hub, loads datasets, and runs tokenizers,
/// chat templates and image processors. It is started by the first request, so a job on folders and
/// token ids never needs Python.
///
/// Each request and each answer is one line of JSON. Users' text is passed only inside these lines.
/// Every function throws the Error that the companion reports.
class Companion {
 public:
  explicit Companion(std::shared_ptr<CompanionChannel> channel = nullptr)
      : channel_(std::move(channel)) {}

  /// Whether the job was started by the Python API.
  [[nodiscard]] bool runs_in_script() const { return channel_ != nullptr; }
  /// Returns CompanionChannel::processor_folder, which is empty if the model's own processor is
  /// used.
  [[nodiscard]] fs::path processor_folder() const {
    return channel_ ? channel_->processor_folder : fs::path();
  }

  /// Fetches a model, and returns its folder in the cache. Files that match `skip` are fetched only
  /// if ModelFiles needs them. An empty `revision` is the main branch.
  fs::path download(const std::string& hub_id, const std::vector<std::string>& skip,
                    bool show_progress, const std::string& revision = "");

  /// Like `download`, but fetches only configs and safetensors headers. Unless the model is already
  /// in the cache, the returned folder holds sparse files with holes in place of the weights.
  fs::path outline(const std::string& hub_id, const std::vector<std::string>& skip,
                   const std::string& revision);

  /// A model's folder, and whether the model takes images.
  struct Reader {
    fs::path model;
    bool takes_images = false;
  };
  /// Opens a dataset. The result must not be used after another dataset is opened, or after `stop`.
  /// Its messages go to `log`. If `max_tokens` is above 0, a text sample may be truncated anywhere
  /// after that many tokens.
  std::unique_ptr<SampleSource> open_dataset(const Reader& reader, const std::string& name,
                                             const DatasetOptions& options, Log& log,
                                             int64_t max_tokens = 0);
  /// Writes the samples at `indices` of the open dataset as a token set, with `metadata` in its
  /// header. Returns each sample's location, for messages.
  std::vector<std::string> save_samples(std::span<const int64_t> indices, const fs::path& file,
                                        Log& log, const Json::Members& metadata = {});

  struct Prompts {
    Samples ids;
    bool used_template = false;
    std::vector<int64_t> end_ids;  // The tokenizer's end-of-text token, if it has one.
  };
  /// Tokenizes each prompt as a user's turn if `chat` is set and the model has a chat template, and
  /// otherwise as plain text. Each prompt gets all the images.
  Prompts encode(const Reader& reader, const std::vector<std::string>& prompts, bool chat,
                 const std::vector<std::string>& images,
                 const std::vector<std::string>& image_options);

  /// Returns the text that each token adds to its prompt from the last `encode`. The text is empty
  /// while a character is incomplete.
  std::vector<std::string> decode(const std::vector<int64_t>& prompts,
                                  const std::vector<int32_t>& tokens);

  /// Creates a new temporary folder, which lasts as long as this object.
  fs::path scratch_folder();

  /// Frees the companion's memory. Another request would start it again.
  void stop() { process_.reset(); }

 private:
  Json call(const char* command, const Json::Members& arguments);
  std::string exchange(const std::string& request, const char* command);

  std::shared_ptr<CompanionChannel> channel_;
  std::optional<TemporaryFolder> scratch_;
  std::optional<ChildProcess> cleaner_;  // Removes `scratch_` if this process is killed.
  int folders_ = 0;
  std::string program_;
  std::unique_ptr<ChildProcess> process_;
};

/// Checks only the rough form, so that a mistyped path fails without waiting for the hub. The hub's
/// client applies the exact rule.
bool could_be_hub_id(const std::string& name);

}  // namespace burnish
