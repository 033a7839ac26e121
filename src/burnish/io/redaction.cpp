#include "io/redaction.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/text.h"
#include "io/model_files.h"

namespace burnish {
namespace {

constexpr const char* kWordEnds = " \t\r\n\"'`,;=()[]{}<>";

std::string replace_all(std::string text, const std::string& old_part,
                        const std::string& new_part) {
  for (size_t at = 0; (at = text.find(old_part, at)) != std::string::npos; at += new_part.size())
    text.replace(at, old_part.size(), new_part);
  return text;
}

bool is_local_path(const std::string& word) {
  return word.starts_with("~/") || word.starts_with("../") ||
         (word.starts_with('/') && std::ranges::count(word, '/') > 1);
}

// The hub's cache keeps a model in ".../models--ORG--NAME/snapshots/COMMIT".
std::string short_name(const fs::path& given) {
  constexpr std::string_view kCached = "models--";
  const fs::path path = (given / "").lexically_normal().parent_path();
  const std::string repository = path.parent_path().parent_path().filename();
  if (path.parent_path().filename() == "snapshots" && repository.starts_with(kCached)) {
    std::string id = repository.substr(kCached.size());
    const size_t dashes = id.find("--");
    return dashes == std::string::npos ? id : id.replace(dashes, 2, "/");
  }
  const char* home = std::getenv("HOME");
  return home != nullptr && path == home ? "~" : path.filename().string();
}

bool is_hub_token(const std::string& word) {
  return word.starts_with("hf_") && word.size() > 32 && word.rfind('_') == 2;
}

std::string redact_word(std::string word) {
  if (is_hub_token(word)) return "TOKEN";
  const size_t scheme_end = word.find("://");
  if (scheme_end == std::string::npos) return is_local_path(word) ? short_name(word) : word;
  const size_t host = scheme_end + 3;
  if (word[host] == '/') return word.substr(0, host) + short_name(word.substr(host));
  if (const size_t at = word.rfind('@', word.find('/', host));
      at != std::string::npos && at >= host)
    word.erase(host, at + 1 - host);
  return word.substr(0, word.find('?'));
}

bool is_credential(const std::string& key, const Json& value, bool at_top) {
  return value.is_string() &&
         (is_hub_token(value.string()) || (at_top && key == "token") ||
          matches_any({"*auth_token", "hf_token", "hub_token", "access_token", "*api_key",
                       "*access_key", "wandb_key", "*secret*", "*password*"},
                      key));
}

// `key` is the lower-case key of the value, or of the list that contains it.
Json redact_value(const Json& value, const std::string& key) {
  // Labels, special tokens and prompts can look like paths.
  if (matches_any(
          {"*label*", "*_token", "*_tokens", "*_tokens_*", "*template*", "*prompt*", "*pattern*"},
          key))
    return value;
  if (value.is_array()) {
    std::vector<Json> items = value.items();
    for (Json& item : items) item = redact_value(item, key);
    return Json::array(items);
  }
  if (value.is_object()) {
    Json::Members kept;
    for (const auto& [name, member] : value.members()) {
      const std::string lower = lower_case(name);
      // A `*_file` path can be dropped, because transformers finds a tokenizer's files in the
      // folder that it loads.
      const bool is_own_file =
          lower.ends_with("_file") && member.is_string() && is_local_path(member.string());
      if (!is_own_file && !is_credential(lower, member, key.empty()))
        kept.emplace_back(name, redact_value(member, lower));
    }
    return Json::object(kept);
  }
  if (!value.is_string()) return value;
  const std::string text = value.string();
  if (key.ends_with("name_or_path") && (text.starts_with('.') || std::ranges::count(text, '/') > 1))
    return short_name(text);
  std::error_code absent;
  const bool is_loaded =
      matches_any({"*tower*", "*encoder*", "*vision*", "*audio*", "*tokenizer*"}, key) &&
      fs::is_directory(text, absent);
  return is_loaded ? text : redact_word(text);
}

}  // namespace

void Redactor::hide(const std::string& given, const std::string& shown) {
  if (!given.empty() && given != shown) shown_.emplace(given, shown);
}

std::string Redactor::hide_path(const std::string& given) {
  std::error_code absent;
  if (!fs::exists(given, absent)) return redact(given);
  std::string shown = short_name(fs::absolute(given));
  for (const fs::path& form :
       {fs::path(given), fs::absolute(given), fs::canonical(given, absent)}) {
    const fs::path path = form.has_filename() ? form : form.parent_path();
    if (path.has_parent_path() && path.has_relative_path()) hide(path, shown);
  }
  return shown;
}

std::string Redactor::replace_hidden(std::string text) const {
  for (const auto& [given, shown] : shown_) text = replace_all(std::move(text), given, shown);
  return text;
}

std::string Redactor::redact(const std::string& given) const {
  const std::string text = replace_hidden(given);
  std::string result;
  for (size_t begin = 0; begin < text.size();) {
    size_t end = std::min(text.find_first_of(kWordEnds, begin), text.size());
    // A URL's query holds some of the characters that end other words.
    if (std::string_view(text).substr(begin, end - begin).find("://") != std::string_view::npos)
      end = std::min(text.find_first_of(" \t\r\n\"'`", begin), text.size());
    result += redact_word(text.substr(begin, end - begin)) + text.substr(end, 1);
    begin = end + 1;
  }
  return result;
}

Json Redactor::redact_strings(const Json& value) const {
  return value.with_strings([&](const Json& text) { return Json::text(redact(text.string())); });
}

Json redact_config(const Json& config) {
  if (!config.is_object()) return config;
  const Json redacted = redact_value(config, "");
  return redacted.equals(config) ? config : redacted;
}

std::string redact_card(const std::string& card) {
  if (!card.starts_with("---")) return card;
  std::istringstream metadata(card.substr(0, card.find("\n---")));
  Redactor paths;
  for (std::string line; std::getline(metadata, line);) {
    const size_t begin = line.find_first_not_of(" -\"'", line.find(": ") + 1);
    if (begin == std::string::npos) continue;
    const std::string value = line.substr(begin, line.find_first_of("\r\"'", begin) - begin);
    if (is_local_path(value) || value.starts_with("./")) paths.hide(value, short_name(value));
  }
  return paths.replace_hidden(card);
}

}  // namespace burnish
