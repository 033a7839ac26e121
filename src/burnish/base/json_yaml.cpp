// YAML, and so JSON too, as a Json that knows its lines.

#include <yaml-cpp/yaml.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace burnish {
namespace {

using Value = nlohmann::json;

// Aliases can make a short text stand for any number of values.
constexpr int kMaxValues = 1'000'000;

template <typename Number>
bool parse_number(std::string_view text, Number& number) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

Value plain_scalar(const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  if (int64_t whole = 0; parse_number(text, whole)) return whole;
  if (double real = 0; parse_number(text, real) && std::isfinite(real)) return real;
  return text;
}

class Reader {
 public:
  explicit Reader(const std::string& source) : source_(source) {}

  Value read(const YAML::Node& node, const std::string& path, int depth) {
    if (depth > Json::kMaxDepth)
      fail(node, fmt::format("nests more than {} levels", Json::kMaxDepth));
    if (++values_ > kMaxValues) fail(node, "passes the limit of " + count_of(kMaxValues, "value"));
    const std::string& tag = node.Tag();
    // Python writes an enum as a call with one argument. Only the argument is read.
    if (tag.find("python/object/apply:") != std::string::npos && node.IsSequence() &&
        node.size() == 1) {
      return read(node[0], path, depth + 1);
    }
    if (tag.size() > 1 && !tag.ends_with("python/tuple") && !tag.ends_with(":str")) {
      fail(node, fmt::format("has the tag {}, and a recipe holds plain values", tag));
    }
    if (node.IsScalar()) return tag == "?" ? plain_scalar(text_of(node)) : Value(text_of(node));
    if (node.IsSequence()) return read_list(node, path, depth);
    return node.IsMap() ? read_map(node, path, depth) : Value();
  }

  Json::Marks marks;

 private:
  [[nodiscard]] std::string text_of(const YAML::Node& node) const {
    try {
      std::ignore = Value(node.Scalar()).dump();
    } catch (const Value::type_error&) {
      fail(node, "is not UTF-8. Save the file in that encoding");
    }
    return node.Scalar();
  }

  Value read_list(const YAML::Node& node, const std::string& path, int depth) {
    Value list = Value::array();
    for (const YAML::Node& item : node) {
      list.push_back(read_at(item, item, fmt::format("{}[{}]", path, list.size()), depth));
    }
    return list;
  }

  Value read_map(const YAML::Node& node, const std::string& path, int depth) {
    Value map = Value::object();
    for (const auto& entry : node) {
      const std::string key = text_of(entry.first);
      if (!entry.first.IsScalar() || key.size() > kMaxKey)
        fail(entry.first, "has a key that is not a name");
      if (map.contains(key)) {
        fail(entry.first, fmt::format("repeats `{}`, which would replace the first", key));
      }
      const std::string inner = path.empty() ? key : fmt::format("{}.{}", path, key);
      map[key] = read_at(entry.first, entry.second, inner, depth);
    }
    if (!map.contains(kMerge)) return map;
    const Value merged = map[kMerge].is_array() ? map[kMerge] : Value::array({map[kMerge]});
    map.erase(kMerge);
    for (const Value& defaults : merged) {
      if (!defaults.is_object()) fail(node, "merges something that is not a map");
      map.insert(defaults.begin(), defaults.end());
    }
    return map;
  }

  Value read_at(const YAML::Node& start, const YAML::Node& node, const std::string& path,
                int depth) {
    marks[path] = {start.Mark().line + 1, values_};
    return read(node, path, depth + 1);
  }

  [[noreturn]] void fail(const YAML::Node& node, const std::string& problem) const {
    throw InputError("{} line {} {}.", source_, node.Mark().line + 1, problem);
  }

  static constexpr const char* kMerge = "<<";
  static constexpr size_t kMaxKey = 256;
  const std::string& source_;
  int values_ = 0;
};

}  // namespace

Json Json::parse_yaml(const std::string& text, const std::string& source) {
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    const auto extra =
        std::find_if(documents.begin() + (documents.empty() ? 0 : 1), documents.end(),
                     [](const YAML::Node& document) { return !document.IsNull(); });
    if (extra != documents.end()) {
      throw InputError("{} line {} starts a second document. Remove the `---` before it.", source,
                       extra->Mark().line + 1);
    }
    Reader reader(source);
    Json json = own(documents.empty() ? Value() : reader.read(documents[0], "", 0));
    json.source_ = source;
    json.marks_ = std::make_shared<const Marks>(std::move(reader.marks));
    return json;
  } catch (const YAML::Exception& error) {
    throw InputError("{} line {} is not valid YAML: {}. Check its indentation and quotes.", source,
                     error.mark.line + 1, error.msg);
  }
}

}  // namespace burnish
