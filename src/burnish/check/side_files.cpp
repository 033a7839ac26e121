#include <algorithm>
#include <array>

#include "check/audit.h"
#include "io/manifest.h"
#include "io/model_files.h"

namespace burnish {
namespace {

constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";
constexpr const char* kGeneration = "generation_config.json";
constexpr const char* kProcessor = "preprocessor_config.json";

// If one of these files is present but damaged, the model does not load or cannot chat.
constexpr auto kEssentialFiles = std::to_array<std::string_view>(
    {kTokenizer, kGeneration, kProcessor, kTokenizerConfig, "special_tokens_map.json",
     "added_tokens.json", "vocab.json", "merges.txt", "vocab.txt", "tokenizer.model",
     "spiece.model", "tekken.json", "chat_template.jinja", "chat_template.json",
     "processor_config.json", "video_preprocessor_config.json"});

class SideAudit {
 public:
  SideAudit(const fs::path& folder, bool parses, Findings& findings)
      : folder_(folder), parses_(parses), findings_(findings) {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const std::string name = entry.path().filename();
      const bool weights =
          name == kConfigFile || name == kIndexFile || name.ends_with(".safetensors");
      if (!weights && !name.starts_with('.') && !entry.is_directory()) names_.insert(name);
    }
    for (const std::string& name : names_)
      findings.attempt(rule_for(name), name, [&] { read(name); });
  }

  void note_missing_files(const Json& config) {
    const auto note = [&](const char* file, const char* what) {
      findings_.add(rules::kMissingSideFile.about(file), file, "{} has no {}.", folder_.string(),
                    what);
    };
    if (has_vocabulary()) {
      if (!may_have_chat_template())
        note("chat_template.jinja", "chat template, which every model but a base model needs");
    } else if (names_.contains(kTokenizerConfig)) {
      findings_.add(rules::kMissingSideFile.as(Severity::kWarning).about(kTokenizer), kTokenizer,
                    "{} has a {} but no {}, so transformers may build an empty tokenizer. "
                    "Download or copy it.",
                    folder_.string(), kTokenizerConfig, kTokenizer);
    } else {
      note(kTokenizer, "tokenizer, so a runtime has to be given one");
    }
    if (!names_.contains(kGeneration))
      note(kGeneration, "generation_config.json, so runtimes use their defaults");
    if (!config["vision_config"].is_null() && !names_.contains(kProcessor) &&
        !names_.contains("processor_config.json")) {
      note(kProcessor, "config for its image processor, so it cannot take images");
    }
  }

  void find_referenced_files(const Json& config) {
    const auto expect = [&](const std::string& file, const std::string& referrer) {
      // Missing weight files are reported by other rules.
      std::error_code unusable;
      if (file.ends_with(".safetensors") || file == kIndexFile ||
          fs::exists(folder_ / file, unusable))
        return;
      findings_.add(rules::kMissingSideFile.as(Severity::kWarning).about(referrer), file,
                    "{} names {}, which {} does not have. Download or copy it.", referrer, file,
                    folder_.string());
    };
    use(kManifestFile, [&](const Json& manifest) {
      for (const std::string& file : manifest["files"].strings()) expect(file, kManifestFile);
    });
    if (!config["auto_map"].is_object()) return;
    for (const auto& [kind, entry] : config["auto_map"].members()) {
      // An entry is "module.Class", prefixed with "org/name--" if the code is in another
      // repository.
      const std::string name = entry.is_string() ? entry.string() : "--";
      if (name.find("--") == std::string::npos)
        expect(name.substr(0, name.rfind('.')) + ".py", "The config's auto_map");
    }
  }

  void find_missing_weights() {
    for (const auto& [file, named_by] : ModelFiles(folder_).missing) {
      findings_.add(rules::kMissingFile.about("component"), file,
                    "{} is missing, although {} calls for it. Download or copy it.",
                    (folder_ / file).string(), named_by);
    }
    const auto lacks = [&](const char* config, const char* weights) {
      return names_.contains(config) &&
             std::ranges::none_of(fs::directory_iterator(folder_), [&](const auto& entry) {
               return matches_any({weights}, entry.path().filename());
             });
    };
    if (lacks("adapter_config.json", "adapter_model.*")) {
      findings_.add(rules::kMissingFile.about("adapter"), "adapter_model.safetensors",
                    "{} has an adapter_config.json but not the adapter's weights, so transformers "
                    "fails on it or runs it without the fine-tune. Compress the source again.",
                    folder_.string());
    }
    if (lacks("params.json", "consolidated*")) {
      findings_.add(rules::kMissingSideFile.as(Severity::kWarning).about("params.json"),
                    "consolidated.safetensors",
                    "{} has a params.json but not the consolidated weights that it describes, so "
                    "it does not load in Mistral's format. Delete that file.",
                    folder_.string());
    }
  }

  void compare_ids(int64_t tokens) {
    const auto require = [&](const Rule& rule, const char* file, const char* what, int64_t id) {
      if (id < tokens) return;
      findings_.add(
          rule.about(what), file,
          "{} has {} with the id {}, but the embedding has {} rows. Check that it belongs "
          "to these weights.",
          (folder_ / file).string(), what, id, tokens);
    };
    // Some sound models have an added token that tokenizing text never produces.
    const Rule suspect = rules::kVocabulary.as(Severity::kWarning);
    use(kTokenizer, [&](const Json& tokenizer) {
      const Json words = tokenizer["model"]["vocab"].or_else(Json::array({}));
      int64_t last = words.is_array() ? std::ssize(words.items()) - 1 : 0;
      for (const auto& word : words.is_object() ? words.members() : Json::Members())
        last = std::max(last, word.second.integer(0, INT32_MAX));
      require(rules::kVocabulary, kTokenizer, "a token", last);
      for (const Json& added : tokenizer["added_tokens"].or_else(Json::array({})).items())
        require(suspect, kTokenizer, "an added token", added["id"].integer(0, INT32_MAX));
    });
    use(kGeneration, [&](const Json& generation) {
      const Json ends = generation["eos_token_id"].or_else(0);
      for (const Json& id : ends.is_array() ? ends.items() : std::vector{ends})
        require(suspect, kGeneration, "an end token", id.integer(INT32_MIN, INT32_MAX));
    });
  }

 private:
  static Rule rule_for(const std::string& name) {
    const bool essential = std::ranges::count(kEssentialFiles, name) > 0;
    return rules::kBadSideFile.as(essential ? Severity::kFault : Severity::kWarning).about(name);
  }

  [[nodiscard]] bool has_vocabulary() const {
    return std::ranges::any_of(names_, [&](const std::string& name) {
      if (name == "vocab.json") return names_.contains("merges.txt");
      return name == kTokenizer || name == "tekken.json" || name.starts_with("vocab.") ||
             name.ends_with(".model") || name.ends_with(".tiktoken");
    });
  }

  [[nodiscard]] bool may_have_chat_template() const {
    const auto is_template = [](const std::string& name) {
      return name.starts_with("chat_template.") || name == "tekken.json";
    };
    // A config that could not be read has its own finding.
    const bool unread = names_.contains(kTokenizerConfig) && !documents_.contains(kTokenizerConfig);
    return lists_template_ || unread || std::ranges::any_of(names_, is_template);
  }

  void read(const std::string& name) {
    const fs::path path = folder_ / name;
    if (!fs::is_regular_file(path))
      throw InputError("{} is a broken link or a special file. Download or copy it.",
                       path.string());
    const int64_t size = File::open(path).size();
    if (size == 0 && rule_for(name).severity == Severity::kFault)
      throw InputError("{} is empty. Download or copy it again.", path.string());
    if (size < 1024 && read_text(path, 1024).starts_with("version https://git-lfs"))
      throw InputError("{} is a Git LFS pointer, not the file. Run `git lfs pull`.", path.string());
    if (!parses_ || !name.ends_with(".json") || size > Json::kMaxBytes) return;
    const Json document = Json::read(path);
    if (document.is_object() && !document["chat_template"].is_null()) lists_template_ = true;
    if (name == kTokenizer || name == kTokenizerConfig || name == kGeneration ||
        name == kManifestFile)
      documents_[name] = document;
  }

  // Calls `visit` if the file exists and could be parsed.
  void use(const std::string& name, const std::function<void(const Json&)>& visit) {
    if (documents_.contains(name))
      findings_.attempt(rule_for(name), name, [&] { visit(documents_.at(name)); });
  }

  const fs::path& folder_;
  bool parses_;
  Findings& findings_;
  std::set<std::string> names_;
  std::map<std::string, Json> documents_;
  bool lists_template_ = false;
};

}  // namespace

void skim_side_files(const fs::path& folder, Findings& findings) {
  SideAudit{folder, false, findings};
}

void audit_side_files(const fs::path& folder, const Json& config, int64_t tokens,
                      Findings& findings) {
  SideAudit audit(folder, true, findings);
  audit.note_missing_files(config);
  audit.find_referenced_files(config);
  audit.find_missing_weights();
  if (tokens > 0) audit.compare_ids(tokens);
}

}  // namespace burnish
