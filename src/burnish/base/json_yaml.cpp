// Parses YAML, which includes JSON, into a Json value that knows its line numbers.

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace burnish {
namespace {

using Value = nlohmann::json;

// Aliases let a short text expand to any size, so these limits apply after expansion.
constexpr int kMaxValues = 100'000;        // Keys count as values.
constexpr int64_t kMaxBytes = 16'000'000;  // This counts every scalar and the path to each value.

[[noreturn]] void fail_at(const std::string& source, const YAML::Mark& mark,
                          const std::string& problem) {
  throw InputError("{} line {} {}.", source, mark.line + 1, problem);
}

void check_extent(const std::string& source, const YAML::Mark& mark, int depth, int values) {
  if (depth > Json::kMaxDepth) {
    fail_at(source, mark,
            fmt::format("nests more than {} levels deep, which is the limit. Check its brackets, "
                        "and that no alias is inside its own anchor",
                        Json::kMaxDepth));
  }
  if (values > kMaxValues) {
    fail_at(source, mark,
            fmt::format("exceeds the limit of {}, with aliases expanded. Write a pattern in place "
                        "of a long list",
                        count_of(kMaxValues, "value")));
  }
}

// Checks the limits without building a tree, because yaml-cpp's tree takes hundreds of bytes per
// value.
class LimitChecker final : public YAML::EventHandler {
 public:
  explicit LimitChecker(const std::string& source) : source_(source) {}

  void check(const std::string& text) {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(*this)) ++documents_;
  }

 private:
  using Mark = YAML::Mark;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;

  void OnDocumentStart(const Mark& mark) override {
    // At a stray comma, yaml-cpp finds one empty document after another, and never moves on.
    if (std::exchange(start_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "a value cannot start like this");
  }
  void OnDocumentEnd() override {}
  void OnNull(const Mark& mark, Anchor /*anchor*/) override { count(mark); }
  void OnAlias(const Mark& mark, Anchor /*anchor*/) override { add(mark); }
  void OnScalar(const Mark& mark, const std::string& /*tag*/, Anchor /*anchor*/,
                const std::string& /*value*/) override {
    add(mark);
  }
  void OnSequenceStart(const Mark& mark, const std::string& /*tag*/, Anchor /*anchor*/,
                       Style /*style*/) override {
    open(mark);
  }
  void OnSequenceEnd() override { --depth_; }
  void OnMapStart(const Mark& mark, const std::string& /*tag*/, Anchor /*anchor*/,
                  Style /*style*/) override {
    open(mark);
  }
  void OnMapEnd() override { --depth_; }

  void count(const Mark& mark) { check_extent(source_, mark, depth_, ++values_); }
  void add(const Mark& mark) {
    if (documents_ > 0)
      fail_at(source_, mark, "starts a second document. Remove the `---` before it");
    count(mark);
  }
  void open(const Mark& mark) {
    add(mark);
    ++depth_;
  }

  const std::string& source_;
  int documents_ = 0;  // The number of documents that have ended.
  int start_ = -1;     // The position at which the latest document started.
  int depth_ = 0;
  int values_ = 0;
};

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
    check_extent(source_, node.Mark(), depth, ++values_);
    add_bytes(node, path.size() + node.Tag().size() + node.Scalar().size());
    const std::string& tag = node.Tag();
    // PyYAML writes an enum as a constructor call with one argument. Only the argument is read.
    if (tag.find("python/object/apply:") != std::string::npos && node.IsSequence() &&
        node.size() == 1) {
      return read(node[0], path, depth + 1);
    }
    if (tag.size() > 1 && !tag.ends_with("python/tuple") && !tag.ends_with(":str")) {
      fail(node,
           fmt::format("has the tag {}, but a recipe may hold only plain values. Remove the tag",
                       tag));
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
      fail(node, "is not UTF-8. Save the file as UTF-8");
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
      if (!entry.first.IsScalar() || entry.first.Scalar().size() > kMaxKey)
        fail(entry.first, "has a key that is not a name");
      const std::string key = text_of(entry.first);
      ++values_;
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

  void add_bytes(const YAML::Node& node, size_t bytes) {
    bytes_ += static_cast<int64_t>(bytes);
    if (bytes_ <= kMaxBytes) return;
    fail(node, fmt::format("exceeds the limit of {} of text, with aliases expanded and each "
                           "value's keys written out. Use fewer aliases or shorter keys",
                           byte_size(kMaxBytes)));
  }

  [[noreturn]] void fail(const YAML::Node& node, const std::string& problem) const {
    fail_at(source_, node.Mark(), problem);
  }

  static constexpr const char* kMerge = "<<";
  static constexpr size_t kMaxKey = 256;
  const std::string& source_;
  int values_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace

Json Json::parse_yaml(const std::string& text, const std::string& source) {
  try {
    LimitChecker{source}.check(text);
    Reader reader(source);
    Json json = own(reader.read(YAML::Load(text), "", 0));
    json.source_ = source;
    json.marks_ = std::make_shared<const Marks>(std::move(reader.marks));
    return json;
  } catch (const YAML::Exception& error) {
    throw InputError("{} line {} is not valid YAML: {}. Check its indentation and quotes.", source,
                     error.mark.line + 1, error.msg);
  }
}

}  // namespace burnish
