#include "checkpoint/redaction.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/model_files.h"

namespace burnish {
namespace {

constexpr const char* kWordEnds = " \t\r\n\"'`,;=()[]{}<>";

std::string replace_all(std::string text, const std::string& old_part,
                        const std::string& new_part) {
  for (size_t at = 0; (at = text.find(old_part, at)) != std::string::npos; at += new_part.size())
    text.replace(at, old_part.size(), new_part);
  return text;
}

bool is_absolute_path(const std::string& word) {
  return word.starts_with("~/") || (word.starts_with('/') && std::ranges::count(word, '/') > 1);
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

std::string redact_word(std::string word) {
  const size_t scheme_end = word.find("://");
  if (scheme_end == std::string::npos) return is_absolute_path(word) ? short_name(word) : word;
  const size_t host = scheme_end + 3;
  if (word[host] == '/') return word.substr(0, host) + short_name(word.substr(host));
  if (const size_t at = word.rfind('@', word.find('/', host));
      at != std::string::npos && at >= host)
    word.erase(host, at + 1 - host);
  return word.substr(0, word.find('?'));
}

bool is_credential(const std::string& key, const Json& value, bool at_top) {
  if (!value.is_string()) return false;
  const std::string text = value.string();
  return (text.starts_with("hf_") && text.size() > 32 && text.rfind('_') == 2) ||
         (at_top && key == "token") ||
         matches_any({"*auth_token", "hf_token", "hub_token", "access_token", "*api_key"}, key);
}

Json redact_entries(const Json& object, bool at_top) {
  Json::Members kept;
  for (const auto& [key, value] : object.members()) {
    if (is_credential(key, value, at_top)) continue;
    const bool nested = value.is_object() && key != "added_tokens_decoder";
    kept.emplace_back(key, nested ? redact_entries(value, false) : value);
    // Labels and special tokens can look like paths, so the key must speak of one.
    if (!value.is_string() || !matches_any({"*path", "*dir", "*file", "*folder", "*tower",
                                            "*checkpoint", "*model", "*dataset", "*url"},
                                           key)) {
      continue;
    }
    const std::string text = value.string();
    std::error_code absent;
    if (key == "_name_or_path" || key == "name_or_path") {
      if (text.starts_with('.') || is_absolute_path(text) || std::ranges::count(text, '/') > 1)
        kept.back().second = short_name(text);
    } else if (key.ends_with("_file") && is_absolute_path(text)) {
      kept.pop_back();  // transformers finds a tokenizer's files in the folder that it loads.
    } else if (!fs::exists(fs::path(text) / kConfigFile, absent)) {
      kept.back().second = redact_word(text);
    }
  }
  return Json::object(kept);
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

std::string Redactor::redact(std::string text) const {
  for (const auto& [given, shown] : shown_) text = replace_all(std::move(text), given, shown);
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
  const Json redacted = redact_entries(config, true);
  return redacted.equals(config) ? config : redacted;
}

std::string redact_card(const std::string& card) {
  constexpr std::string_view kKey = "\nbase_model:";
  const size_t key = card.find(kKey);
  if (key == std::string::npos) return card;
  const size_t begin =
      std::min(card.find_first_not_of(" \t\r\n-\"'", key + kKey.size()), card.size());
  const std::string path = card.substr(begin, card.find_first_of("\r\n\"'", begin) - begin);
  return is_absolute_path(path) ? replace_all(card, path, short_name(path)) : card;
}

}  // namespace burnish
