#include "data/vocabulary.h"

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

// A unigram model lists pairs of a token and its score, and the others map tokens to ids.
std::map<std::string, int64_t> ids_of_tokens(const std::string& text, const fs::path& path) {
  const Json vocabulary = Json::parse(text, path)["model"]["vocab"].or_else(Json::array({}));
  std::map<std::string, int64_t> ids;
  if (vocabulary.is_object()) {
    for (const auto& [token, id] : vocabulary.members()) ids[token] = id.integer(0, INT32_MAX);
    return ids;
  }
  int64_t id = 0;
  for (const Json& entry : vocabulary.items()) {
    const std::vector<Json> pair = entry.items();
    if (pair.empty()) entry.reject("a token and its score");
    ids[pair[0].string()] = id++;
  }
  return ids;
}

}  // namespace

void require_shared_vocabulary(const Checkpoint& model, const Checkpoint& other, Log& log) {
  constexpr int64_t kRenamedOneIn = 20;
  const fs::path first = model.tokenizer_folder() / "tokenizer.json";
  const fs::path second = other.tokenizer_folder() / "tokenizer.json";
  if (!fs::exists(first) || !fs::exists(second)) return;
  const std::string first_text = read_text(first, Json::kMaxBytes);
  const std::string second_text = read_text(second, Json::kMaxBytes);
  if (first_text == second_text) return;
  const std::map<std::string, int64_t> own = ids_of_tokens(first_text, first);
  const std::map<std::string, int64_t> theirs = ids_of_tokens(second_text, second);
  const int64_t differing = std::ranges::count_if(own, [&](const auto& entry) {
    const auto found = theirs.find(entry.first);
    return found == theirs.end() || found->second != entry.second;
  });
  if (differing == 0) return;
  const std::string finding =
      fmt::format("The tokenizers of {} and {} differ in {} of {}", model.place(), other.place(),
                  differing, count_of(std::ssize(own), "token"));
  if (differing * kRenamedOneIn > std::ssize(own)) {
    throw InputError(
        "{}, so their predictions cannot be compared. Give a model with the same tokenizer.",
        finding);
  }
  log.warn("{}. These tokens are compared by their ids.", finding);
}

}  // namespace burnish
