#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace burnish {

/// An immutable JSON value that remembers where it came from, so that a reader only states what it
/// expects: any other value throws an InputError that names the file, the key and what was found.
class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  /// Where each value of a YAML text stands, by its path.
  struct Mark {
    int line = 0;
    int order = 0;
  };
  using Marks = std::map<std::string, Mark>;

  static constexpr int kMaxDepth = 64;
  /// The limit for a document, which is the one that safetensors sets for its header.
  static constexpr int64_t kMaxBytes = 100'000'000;

  /// `source` names the text in messages, such as "data.jsonl line 3".
  static Json parse(std::string_view text, std::string source);
  static Json read(const std::string& path);
  /// Its messages give lines, and its members keep their order. No tag runs anything.
  static Json parse_yaml(const std::string& text, const std::string& source);

  Json();
  // NOLINTBEGIN(google-explicit-constructor): literals stand for values in `object` and `array`.
  Json(bool value);
  Json(int value) : Json(int64_t{value}) {}
  Json(int64_t value);
  Json(double value);
  Json(const char* value) : Json(std::string(value)) {}
  Json(const std::string& value);
  // NOLINTEND(google-explicit-constructor)
  /// For a message or a path: bytes that are not UTF-8 become replacement characters.
  static Json text(const std::string& bytes);
  static Json texts(const std::vector<std::string>& items);
  static Json object(const Members& members);
  static Json array(const std::vector<Json>& items);
  template <typename T>
  static Json array_of(const std::vector<T>& items) {
    return array(std::vector<Json>(items.begin(), items.end()));
  }
  /// A copy of this object with one member set, or removed.
  [[nodiscard]] Json with(const std::string& key, const Json& value) const;
  [[nodiscard]] Json without(const std::string& key) const;
  /// Another value in this one's place, for messages.
  [[nodiscard]] Json holding(const Json& value) const;
  /// A copy with each string, at any depth, replaced by what `change` makes of it.
  [[nodiscard]] Json with_strings(const std::function<Json(const Json& text)>& change) const;

  /// A member of this object. An absent one is null, and so is any member of null.
  [[nodiscard]] Json operator[](const std::string& key) const;
  /// Tells a member that is null from one that is absent.
  [[nodiscard]] bool contains(const std::string& key) const;

  /// Wherever each came from. 1 equals 1.0.
  [[nodiscard]] bool equals(const Json& other) const;

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_string() const;
  [[nodiscard]] bool is_array() const;
  [[nodiscard]] bool is_object() const;
  /// Null, or an array or object with nothing in it.
  [[nodiscard]] bool is_empty() const;
  /// This value, or `fallback` in its place if it is null.
  [[nodiscard]] Json or_else(const Json& fallback) const;

  [[nodiscard]] bool boolean() const;
  [[nodiscard]] int64_t integer(int64_t min, int64_t max) const;
  [[nodiscard]] std::vector<int64_t> integers(int64_t min, int64_t max) const;
  [[nodiscard]] double number() const;
  [[nodiscard]] double number(double min, double max) const;
  [[nodiscard]] double positive_number() const;
  [[nodiscard]] std::string string() const;
  [[nodiscard]] std::vector<std::string> strings() const;
  [[nodiscard]] std::vector<Json> items() const;
  /// In order of key, unless they come from YAML.
  [[nodiscard]] Members members() const;
  /// The index of this string among `names`, in any letter case and with or without `prefix`.
  [[nodiscard]] size_t choice(const std::vector<std::string>& names,
                              std::string_view prefix = "") const;
  /// Throws, with the nearest of them, unless this object has only such keys.
  void require_keys(const std::vector<std::string>& keys) const;

  /// Throws "<place> is <value>; expected <expected>."
  [[noreturn]] void reject(std::string_view expected) const;
  /// The file and key, as messages give them.
  [[nodiscard]] std::string place() const;
  /// The file, and the line if that is known.
  [[nodiscard]] std::string location() const;

  /// On one line, unless `indent` is given. Throws if a string is not UTF-8.
  [[nodiscard]] std::string dump(int indent = -1) const;

 private:
  [[nodiscard]] Json child(const nlohmann::json& value, std::string path) const;
  [[nodiscard]] Json item(size_t index) const;
  static Json own(nlohmann::json value);

  std::shared_ptr<const nlohmann::json> value_;  // Shares ownership of the whole document.
  std::string source_;
  std::string path_;
  std::shared_ptr<const Marks> marks_;
  Mark mark_;  // An absent value has its parent's.
};

}  // namespace burnish
