#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/process.h"
#include "data/token_set.h"

namespace burnish {

/// The Python program that speaks to the Hugging Face hub and runs tokenizers and chat templates.
/// It is started by the first request, so a job on folders and token ids never needs Python.
///
/// Each request is one line of JSON, and so is its answer. Users' text travels only inside those.
/// Every function throws the Error that the companion reports.
class Companion {
 public:
  /// Fetches a model, without the files that match `skip`, and returns its folder in the cache.
  fs::path download(const std::string& hub_id, const std::vector<std::string>& skip,
                    bool show_progress);

  /// The same for its configs and headers alone. Unless the model is in the cache, `folder` gets
  /// those, in files whose weights are holes.
  fs::path outline(const std::string& hub_id, const std::vector<std::string>& skip,
                   const fs::path& folder);

  /// Tokenizes a file of plain text, or of JSON rows, with a model's tokenizer.
  enum class Content { kText, kRows };
  TokenSet tokenize(const fs::path& model, const fs::path& file, Content content,
                    int64_t vocabulary);

  struct Prompts {
    TokenRows ids;
    bool used_template = false;
    std::vector<int64_t> end_ids;  // The tokenizer's end-of-text token, if it has one.
  };
  /// As a user's turn if `chat` is set and the model has a chat template, else as plain text.
  Prompts encode(const fs::path& model, const std::vector<std::string>& prompts, bool chat);

  /// The text that each token adds to its prompt of the last `encode`. It is empty while a
  /// character is incomplete.
  std::vector<std::string> decode(const std::vector<int64_t>& prompts, const TokenRow& tokens);

  /// Frees the companion's memory. Another request would start it again.
  void stop() { process_.reset(); }

 private:
  Json call(const char* command, const Json::Members& arguments);

  std::string program_;
  std::unique_ptr<ChildProcess> process_;
};

}  // namespace burnish
