#include "io/side_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "io/checkpoint.h"
#include "io/mistral_files.h"
#include "io/output_folder.h"
#include "io/redaction.h"

namespace burnish {
namespace {

constexpr const char* kTokenizerSettings = "tokenizer_config.json";

// A symlink in a cloned repository could point to any of the user's files. It is followed only to a
// file of the same name or kind, or into a cache that names its files by their hashes.
bool is_safe_to_copy(const fs::path& folder, const std::string& name) {
  constexpr size_t kHashDigits = 30;
  std::error_code broken;
  const fs::path target = fs::canonical(folder / name, broken);
  if (broken || !fs::is_regular_file(target)) return false;
  const std::string leaf = target.filename();
  const std::string own_leaf = fs::path(name).filename();
  const std::string stem = target.stem();
  const size_t digits = stem.size() - (stem.find_last_not_of("0123456789abcdef") + 1);
  const FileKind kind = kind_of_file(leaf);
  return leaf == own_leaf || digits >= kHashDigits ||
         (kind != FileKind::kOther && kind == kind_of_file(own_leaf));
}

// Returns the redacted contents, or nothing if the file can be copied unchanged.
std::optional<std::string> redacted_text(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  const bool is_config = name.ends_with("config.json");
  if (!is_config && name != "readme.md" && name != kRecipeFile) return std::nullopt;
  try {
    const std::string text = read_text(path, Json::kMaxBytes);
    if (!is_config) {
      std::string redacted = name == kRecipeFile ? Redactor().redact(text) : redact_card(text);
      return redacted == text ? std::nullopt : std::optional(std::move(redacted));
    }
    const Json config = read_config(path);
    const Json redacted = redact_config(config);
    return redacted.equals(config) ? std::nullopt : std::optional(redacted.dump(2) + "\n");
  } catch (const InputError&) {
    return std::nullopt;  // A damaged file is copied, and reported as a fault of the source.
  }
}

ModelFiles complete_model_files(const fs::path& folder) {
  ModelFiles files(folder);
  if (files.missing.empty()) return files;
  throw InputError(
      "{} is missing, although {} requires it, so the model would not load. Download or copy it.",
      (folder / files.missing[0].file).string(), files.missing[0].named_by);
}

}  // namespace

SideFiles::SideFiles(const fs::path& folder, const std::vector<std::string>& rewritten) {
  const ModelFiles found = complete_model_files(folder);
  const auto is_rewritten = [&](const std::string& name) {
    return std::ranges::count(rewritten, name) > 0;
  };
  // These are left out without a note. The job writes its own config, index, manifest and report,
  // and the hidden entries belong to the tool that downloaded the folder.
  const std::vector<std::string> skipped_silently = {
      kConfigFile, kIndexFile, kManifestFile, kReportFile, kReportPage,
      kCardFile,   ".git",     ".git/",       ".cache/",   ".huggingface/"};
  for (const std::string& name : found.others) {
    if (!is_rewritten(name) && !matches_any(skipped_silently, name)) left_out_.push_back(name);
  }
  for (const std::string& name : found.needed) {
    if (!is_rewritten(name)) add_copy(folder, name);
  }
  if (is_mistral_folder(folder)) {
    for (const auto& [name, config] : mistral_side_configs(folder))
      add(name, config.dump(2) + "\n");
  }
  std::ranges::sort(left_out_);
}

void SideFiles::add_copy(const fs::path& folder, const std::string& name) {
  const fs::path path = folder / name;
  if (is_safe_to_copy(folder, name)) {
    files_[name] = {path, redacted_text(path)};
  } else if (kind_of_file(name) == FileKind::kDocument) {
    left_out_.push_back(name);
  } else {
    throw InputError(
        "{} cannot be copied: it is a broken link, a link to another kind of file, or a special "
        "file. Replace it with a regular file.",
        path.string());
  }
}

bool SideFiles::overlay(const fs::path& folder) {
  const ModelFiles found = complete_model_files(folder);
  std::set<std::string> names = found.needed;
  for (const std::string& name : found.needed) {
    if (kind_of_file(name) != FileKind::kDocument) continue;
    names.erase(name);
    if (!matches_any({"readme.md", ".*", kRecipeFile}, lower_case(name)) &&
        is_safe_to_copy(folder, name))
      files_[files_.contains(name) ? "ADAPTER_" + name : name] = {folder / name, std::nullopt};
  }
  for (const std::string& name : found.others) {
    if (!matches_any({"adapter_*", ".git/", ".cache/"}, name))
      left_out_.push_back(fs::canonical(folder).filename() / name);
  }
  const auto has = [&](const std::vector<std::string>& patterns) {
    return std::ranges::any_of(names, std::bind_front(matches_any, patterns));
  };
  // transformers prefers some files to others with the same information, so the base model's copies
  // of those must go, or they would override the new files.
  std::vector<std::string> outdated;
  if (names.contains(kTokenizerSettings))
    outdated = {"special_tokens_map.json", "added_tokens.json"};
  if (has({"vocab.*", "*.model"})) outdated.emplace_back("tokenizer.json");
  if (has({"chat_template.jinja"}) ||
      (names.contains(kTokenizerSettings) &&
       read_config(folder / kTokenizerSettings).contains("chat_template")))
    outdated.insert(outdated.end(), {"chat_template.jinja", "additional_chat_templates/*"});
  if (has({"*processor_config.json"}) && has({"chat_template.*"}))
    outdated.emplace_back("chat_template.json");
  std::erase_if(files_, [&](const auto& entry) { return matches_any(outdated, entry.first); });
  for (const std::string& name : names) add_copy(folder, name);
  return !names.empty();
}

void SideFiles::drop_tokenizer() {
  std::erase_if(files_, [](const auto& entry) {
    const FileKind kind = kind_of_file(entry.first);
    return kind == FileKind::kTokenizer || kind == FileKind::kChatTemplate;
  });
}

void SideFiles::add(const std::string& name, std::string text) {
  files_[name] = {{}, std::move(text)};
}

void SideFiles::copy_to(const fs::path& destination) const {
  for (const auto& [name, entry] : files_) {
    const fs::path copy = destination / name;
    if (fs::exists(fs::symlink_status(copy))) continue;
    if (!entry.text) {
      copy_file_to(entry.source, copy);
    } else {
      fs::create_directories(copy.parent_path());
      write_text(copy, *entry.text);
    }
  }
}

Checksums SideFiles::checksums() const {
  Checksums result;
  for (const auto& [name, entry] : files_)
    result[name] = entry.text ? checksum_of_text(*entry.text) : checksum_of_file(entry.source);
  return result;
}

std::vector<std::string> SideFiles::names() const { return keys_of(files_); }

int64_t SideFiles::bytes() const {
  uintmax_t total = 0;
  for (const auto& [name, entry] : files_)
    total += entry.text ? entry.text->size() : fs::file_size(entry.source);
  return static_cast<int64_t>(total);
}

void SideFiles::report(Log& log) const {
  constexpr size_t kListed = 20;
  if (!left_out_.empty()) {
    log.note(
        "Not copying these files, because no config refers to them and their names are not those "
        "of model files: {}.",
        list_of(left_out_, kListed));
  }
  if (left_out_.size() > kListed)
    log.detail("The full list of files that are not copied: {}.", list_of(left_out_, SIZE_MAX));
  for (const auto& [name, entry] : files_) {
    if (entry.text && !entry.source.empty()) log.note("{}", redaction_note(name));
  }
}

}  // namespace burnish
