#include "io/model_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "io/checkpoint.h"
#include "io/file_name.h"

namespace burnish {
namespace {

using Patterns = std::vector<std::string>;

constexpr const char* kModulesFile = "modules.json";
constexpr int64_t kMaxCodeBytes = 10'000'000;
constexpr int kMaxComponentDepth = 8;

// The first matching entry decides. A test checks the tokenizer patterns against transformers.
const std::vector<std::pair<FileKind, Patterns>>& file_kinds() {
  static const std::vector<std::pair<FileKind, Patterns>> kKinds = {
      {FileKind::kChatTemplate,
       {"chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja"}},
      {FileKind::kOther, {"*/*"}},
      {FileKind::kWeights,
       {"config.json", "model.safetensors*", "model-*-of-*.safetensors", "pytorch_model*.bin*",
        "consolidated*.safetensors*", "consolidated*.pth", "params.json", "adapter_config.json",
        "adapter_model.*"}},
      {FileKind::kTokenizer,
       {"tokenizer.json",
        "tokenizer.*.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "tekken.json",
        "*vocab*.json",
        "*vocab*.txt",
        "merges.txt",
        "*.model",
        "tokenizer.model.v*",
        "*.tiktoken",
        "*.spm",
        "*.tokenizer",
        "bpe.codes",
        "dict.txt",
        "normalizer.json",
        "emoji.json",
        "byte_maps.json",
        "word_shape.json",
        "word_pronunciation.json"}},
      {FileKind::kProcessor, {"*processor_config.json", "audio_tokenizer_config.json"}},
      {FileKind::kSettings,
       {"generation_config.json", kModulesFile, "config_sentence_transformers.json",
        "sentence_*_config.json", "router_config.json"}},
      {FileKind::kCode,
       {"modeling_*.py", "configuration_*.py", "tokenization_*.py", "processing_*.py",
        "image_processing_*.py", "video_processing_*.py", "feature_extraction_*.py",
        "*tool*_parser.py", "*reasoning_parser.py"}},
      {FileKind::kHead,
       {"*head.pt", "*head.pth", "*head.bin", "*head.safetensors", "*_linear.pt", "*projector.pt",
        "*projector.bin", "*projector.safetensors", "mtp*.safetensors", "spk_dict.pt", "score.pt",
        "score.safetensors", "classifier.pt", "classifier.safetensors"}},
      {FileKind::kOther,
       {"*.json*", "*.csv", "*.key", "*.lic", "*.py", "*.sh", "*key*", "*token*", "*.log"}},
      {FileKind::kDocument,
       {"readme.md", "licen[cs]e*", "*[-_ ]licen[cs]e", "*[-_ ]licen[cs]e.*", "notice", "notice.*",
        "copying*", "*use_policy*", "terms*", "third_party_notices*", ".gitattributes",
        "recipe.yaml"}}};
  return kKinds;
}

// Whether a file name or a config key suggests a credential or a leftover of the training run.
bool is_run_artifact_or_secret(const std::string& name) {
  return matches_any(
      {"*data*",     "train*",     "*[-_/]train*", "*calib*",  "eval*",     "*[-_/]eval*",
       "valid*",     "test*",      "*wandb*",      "*resume*", "*teacher*", "optimizer*",
       "scheduler*", "rng_state*", "checkpoint-*", "burnish*", "*secret*",  "*credential*",
       "*key.*",     "*keys.*",    "*token.*"},
      lower_case(name));
}

// Whether a file may be included because it is mentioned. A config may mention the kinds of file
// listed here, and the model's code (`by_code`) may also mention a JSON, text or YAML file.
bool may_be_referenced(const std::string& path, bool by_code) {
  static const Patterns kParts = {
      "*.safetensors", "*.bin",         "*.pt",      "*.pth",        "*.ckpt",          "*.onnx",
      "*.np[yz]",      "*.py",          "*.model",   "*.tiktoken",   "*.jinja",         "*.cpp",
      "*.cu",          "*config*.json", "*vocab*.*", "*merges*.txt", "*tokenizer*.json"};
  const std::string name = lower_case(path);
  return (matches_any(kParts, name) ||
          (by_code && matches_any({"*.json", "*.txt", "*.yaml"}, name))) &&
         !is_run_artifact_or_secret(name) && kind_of_file(path) != FileKind::kWeights;
}

// Whether a config key of this name gives the location of a part of the model.
bool names_a_component(const std::string& key) {
  return matches_any({"*_path", "*folder", "*_tower"}, key) &&
         !matches_any({"_name_or_path", "name_or_path", "base_model*", "output*"}, key);
}

// These classes of sentence-transformers load weights from their folder.
bool module_has_weights(const std::string& type) {
  return matches_any({"*.Dense", "*.LayerNorm", "*.CNN", "*.LSTM", "*.WeightedLayerPooling",
                      "*.StaticEmbedding", "*.WordEmbeddings", "*.SparseAutoEncoder"},
                     type);
}

std::vector<std::string> pieces_between(const std::string& text, const char* separators) {
  std::vector<std::string> pieces;
  for (size_t begin = 0;
       (begin = text.find_first_not_of(separators, begin)) != std::string::npos;) {
    const size_t end = std::min(text.find_first_of(separators, begin), text.size());
    pieces.push_back(text.substr(begin, end - begin));
    begin = end;
  }
  return pieces;
}

// Finds the needed files by following references through configs and code, starting at the top of
// the folder. A `home` is the subfolder that a name is relative to. It is empty or ends in a slash.
class FileSearch {
 public:
  FileSearch(const fs::path& folder, const std::set<std::string>& remote, ModelFiles& result)
      : folder_(folder), remote_(remote), result_(result) {}

  void run() {
    add_by_name("");
    follow(read_json(kConfigFile), "", "");
    for (const std::string& entry : entries_of("")) {
      // A processor with several tokenizers saves the extra ones in folders with these names.
      if (matches_any({"*tokenizer/", "*processor/"}, entry)) add_component(entry, "", entry);
    }
    for (const char* name : {"custom_generate/generate.py", "custom_generate/requirements.txt"})
      add_if_there(name);
    if (const Json modules = read_json(kModulesFile); modules.is_array()) {
      for (const Json& module : modules.items()) {
        if (module.is_object() && module["path"].is_string() && module["type"].is_string())
          add_component(module["path"].string(), module["type"].string(), kModulesFile);
      }
    }
    // Code may refer to more code, and a config to more configs.
    while (!unread_.empty()) read(unread_.extract(unread_.begin()).value());
    list_others("");
  }

 private:
  // Lists a subfolder. The names are relative to the model's folder, and folder names end in a
  // slash.
  [[nodiscard]] std::set<std::string> entries_of(const std::string& home) const {
    std::set<std::string> entries;
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / home, absent))
      entries.insert(home + entry.path().filename().string() +
                     (entry.is_directory(absent) ? "/" : ""));
    for (auto name = remote_.lower_bound(home); name != remote_.end() && name->starts_with(home);
         ++name) {
      const size_t slash = name->find('/', home.size());
      entries.insert(slash == std::string::npos ? *name : name->substr(0, slash + 1));
    }
    return entries;
  }

  void add(const std::string& name) {
    if (result_.needed.insert(name).second) unread_.insert(name);
  }

  void add_if_there(const std::string& given) {
    const std::string name = fs::path(given).lexically_normal();
    if (!stays_below(name) || matches_any({".*", "*/.*"}, name)) return;
    if (std::error_code absent;
        remote_.contains(name) || fs::is_regular_file(folder_ / name, absent))
      add(name);
  }

  void add_by_name(const std::string& home) {
    for (const std::string& folder : {home, home + "additional_chat_templates/"}) {
      for (const std::string& name : entries_of(folder)) {
        const std::string own = name.substr(home.size());
        const FileKind kind = kind_of_file(own);
        const bool hidden = own.starts_with('.') && kind != FileKind::kDocument;
        const bool is_inner_card = !home.empty() && lower_case(own) == "readme.md";
        if (kind != FileKind::kOther && kind != FileKind::kWeights && !hidden && !is_inner_card)
          add(name);
      }
    }
  }

  // A component is a part of the model with a folder of its own, such as a pooling layer. `type`
  // is its class in sentence-transformers, if it has one.
  void add_component(const std::string& path, const std::string& type, const std::string& named_by,
                     int depth = 0) {
    const std::string home = fs::path(path + "/").lexically_normal();
    if (!stays_below(home.substr(0, home.size() - 1)) ||
        matches_any({".*", "checkpoint-*"}, home) || depth > kMaxComponentDepth ||
        !components_.insert(home).second) {
      return;
    }
    add_by_name(home);
    const std::set<std::string> entries = entries_of(home);
    const auto add_matching = [&](const Patterns& patterns) {
      bool found = false;
      for (const std::string& name : entries) {
        if (!matches_any(patterns, name.substr(home.size()))) continue;
        add(name);
        found = true;
      }
      return found;
    };
    const bool has_config = add_matching({"[!.]*_config.json", kConfigFile});
    const bool has_weights = add_matching({"model*.safetensors", kIndexFile}) ||
                             add_matching({"pytorch_model*.bin", "pytorch_model.bin.index.json"});
    const Json config = read_json(home + kConfigFile);
    if (!has_weights &&
        (module_has_weights(type) || (config.is_object() && config.contains("architectures"))))
      result_.missing.push_back({home + kWeightsFile, has_config ? home + kConfigFile : named_by});
    if (!has_config && (type.ends_with(".Pooling") || type.ends_with(".Dense")))
      result_.missing.push_back({home + kConfigFile, named_by});
    add_routes(home, depth);
  }

  // A Router of sentence-transformers lists its own modules under `types`.
  void add_routes(const std::string& home, int depth) {
    for (const std::string& name : {home + "router_config.json", home + kConfigFile}) {
      const Json config = read_json(name);
      if (!config.is_object() || !config["types"].is_object()) continue;
      for (const auto& [path, type] : config["types"].members())
        add_component(home + path, type.is_string() ? type.string() : "", name, depth + 1);
    }
  }

  // Returns null if the file is absent or damaged. `check` and the job itself report any damage.
  [[nodiscard]] Json read_json(const std::string& name) const {
    try {
      std::error_code absent;
      return fs::exists(folder_ / name, absent) ? read_config(folder_ / name) : Json();
    } catch (const InputError&) {
      return {};
    }
  }

  void read(const std::string& name) {
    const std::string home = name.substr(0, name.rfind('/') + 1);
    if (name == "router_config.json") add_routes(home, 0);
    if (name.ends_with("config.json") || name == kModulesFile) follow(read_json(name), "", home);
    std::error_code absent;
    if (name.ends_with(".py") && fs::file_size(folder_ / name, absent) <= kMaxCodeBytes)
      follow_code(read_text(folder_ / name, kMaxCodeBytes), home);
  }

  void follow(const Json& value, const std::string& key, const std::string& home) {
    if (is_run_artifact_or_secret(key)) return;
    if (value.is_array()) {
      for (const Json& item : value.items()) follow(item, key, home);
    } else if (value.is_object() && key != "added_tokens_decoder" && key != "id2label") {
      for (const auto& [name, member] : value.members()) follow(member, name, home);
    } else if (value.is_string()) {
      const std::string text = value.string();
      if (may_be_referenced(text, /*by_code=*/false)) add_if_there(home + text);
      if (names_a_component(key) && !is_run_artifact_or_secret(text))
        add_component(home + text, "", key);
      // A class is "module.Class", with "org/name--" before it if it came from another repository.
      const size_t dot = text.rfind('.');
      if (dot == std::string::npos || !matches_any({"Auto*", "impl", "type", "*_class"}, key))
        return;
      const size_t dashes = text.rfind("--", dot);
      const size_t begin = dashes == std::string::npos ? 0 : dashes + 2;
      add_module(text.substr(begin, dot - begin), home);
    }
  }

  // `module` is as Python's `import` spells it, such as "..layers.rope".
  void add_module(std::string module, std::string home) {
    const size_t dots = std::min(module.find_first_not_of('.'), module.size());
    for (size_t i = 1; i < dots; ++i) home += "../";
    module.erase(0, dots);
    if (module.empty()) return;
    std::ranges::replace(module, '.', '/');
    add_if_there(home + module + ".py");
    for (fs::path package = module; package.has_relative_path(); package = package.parent_path())
      add_if_there(home + package.string() + "/__init__.py");
  }

  // Adds the files that a line's string literals name. A path may be split over several literals,
  // as in a call of os.path.join.
  void add_literals(const std::string& line, const std::string& home) {
    constexpr size_t kMostPieces = 4;
    const std::vector<std::string> pieces = pieces_between(" " + line, "\"'");
    for (size_t last = 1; last < pieces.size(); last += 2) {
      std::string path = pieces[last];
      for (size_t joined = 1; may_be_referenced(path, /*by_code=*/true); ++joined) {
        add_if_there(home + path);
        if (2 * joined > last || joined == kMostPieces) break;
        path.insert(0, pieces[last - 2 * joined] + "/");
      }
    }
  }

  void follow_code(const std::string& code, const std::string& home) {
    std::istringstream lines(code);
    for (std::string line; std::getline(lines, line);) {
      add_literals(line, home);
      std::vector<std::string> words = pieces_between(line, " \t\r,()");
      if (words.size() < 2 || (words[0] != "from" && words[0] != "import")) continue;
      if (std::string rest; line.find('(') != std::string::npos &&
                            line.find(')') == std::string::npos && std::getline(lines, rest, ')'))
        words = pieces_between(line + rest, " \t\r\n,()");
      add_module(words[1], home);
      // The names after `from package import` may be modules too.
      const std::string package =
          words[0] == "import" ? "" : words[1] + (words[1].ends_with('.') ? "" : ".");
      for (size_t i = 2; i < words.size() && !words[i].starts_with('#'); ++i)
        add_module(package + words[i], home);
    }
  }

  void list_others(const std::string& home) {
    for (const std::string& name : entries_of(home)) {
      const auto next = result_.needed.lower_bound(name);
      if (name.ends_with('/') && next != result_.needed.end() && next->starts_with(name)) {
        list_others(name);
      } else if (!result_.needed.contains(name)) {
        result_.others.push_back(name);
      }
    }
  }

  const fs::path& folder_;
  const std::set<std::string>& remote_;
  ModelFiles& result_;
  std::set<std::string> components_;
  std::set<std::string> unread_;
};

}  // namespace

bool matches_any(const std::vector<std::string>& patterns, const std::string& text) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
  });
}

FileKind kind_of_file(const std::string& name) {
  const std::string lower = lower_case(name);
  for (const auto& [kind, patterns] : file_kinds()) {
    if (matches_any(patterns, lower)) return kind;
  }
  return FileKind::kOther;
}

bool stays_below(const std::string& path) {
  return !path.empty() && std::ranges::all_of(fs::path(path), is_file_name, &fs::path::native);
}

ModelFiles::ModelFiles(const fs::path& folder, const std::set<std::string>& remote) {
  FileSearch(folder, remote, *this).run();
}

const std::vector<std::string>& other_weight_patterns() {
  static const Patterns kPatterns = {"*.bin",
                                     "*.pt",
                                     "*.pth",
                                     "*.ckpt",
                                     "*.gguf",
                                     "*.ggml",
                                     "*.onnx",
                                     "*.onnx_data",
                                     "*.h5",
                                     "*.msgpack",
                                     "*.ot",
                                     "*.tflite",
                                     "*.nemo",
                                     "*.bin.index.json",
                                     "*.h5.index.json",
                                     "*.msgpack.index.json",
                                     "*/*.safetensors",
                                     "consolidated*",
                                     "onnx/*",
                                     "openvino/*",
                                     "coreml/*",
                                     "original/*",
                                     "metal/*",
                                     "checkpoint-*/*"};
  return kPatterns;
}

}  // namespace burnish
