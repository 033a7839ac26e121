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

/// An immutable JSON value that remembers where it came from. A caller only states what it expects.
/// Any other value throws an InputError that names the file, the key and what was found.
class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  /// The position of a value in a YAML text. `Marks` has one for the path of each value.
  struct Mark {
    int line = 0;
    int order = 0;
  };
  using Marks = std::map<std::string, Mark>;

  static constexpr int kMaxDepth = 64;
  /// The size limit for a document. It equals the limit that safetensors sets for its header.
  static constexpr int64_t kMaxBytes = 100'000'000;

  /// `source` names the text in messages, such as "data.jsonl line 3".
  static Json parse(std::string_view text, std::string source);
  static Json read(const std::string& path);
  /// Parses YAML. Errors about the result give line numbers, and members keep their order in the
  /// text. YAML tags never run code.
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
  /// Makes a string value from a message or a path. Invalid UTF-8 becomes replacement characters.
  static Json text(const std::string& bytes);
  static Json texts(const std::vector<std::string>& items);
  static Json object(const Members& members);
  static Json array(const std::vector<Json>& items);
  template <typename T>
  static Json array_of(const std::vector<T>& items) {
    return array(std::vector<Json>(items.begin(), items.end()));
  }
  /// These two return a copy of this object with one member set or removed.
  [[nodiscard]] Json with(const std::string& key, const Json& value) const;
  [[nodiscard]] Json without(const std::string& key) const;
  /// Returns `value` with this value's file and key, so that errors about it point here.
  [[nodiscard]] Json holding(const Json& value) const;
  /// Returns a copy in which each string, at any depth, is replaced by the result of `change`.
  [[nodiscard]] Json with_strings(const std::function<Json(const Json& text)>& change) const;

  /// Returns a member of this object. An absent member is null, and so is any member of null.
  [[nodiscard]] Json operator[](const std::string& key) const;
  /// Whether the key is present, even if its value is null.
  [[nodiscard]] bool contains(const std::string& key) const;

  /// Compares the values and ignores where they came from. 1 equals 1.0.
  [[nodiscard]] bool equals(const Json& other) const;

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_string() const;
  [[nodiscard]] bool is_array() const;
  [[nodiscard]] bool is_object() const;
  /// Whether the value is null, an empty array or an empty object.
  [[nodiscard]] bool is_empty() const;
  /// Returns this value, or `fallback` if this value is null.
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
  /// Returns the members sorted by key, or in the order of the text if it was parsed as YAML.
  [[nodiscard]] Members members() const;
  /// Returns the index of this string in `names`, ignoring letter case and an optional `prefix`.
  [[nodiscard]] size_t choice(const std::vector<std::string>& names,
                              std::string_view prefix = "") const;
  /// Throws InputError if this object has a key that is not in `keys`, and suggests the nearest
  /// valid key.
  void require_keys(const std::vector<std::string>& keys) const;

  /// Throws "<place> is <value>; expected <expected>."
  [[noreturn]] void reject(std::string_view expected) const;
  /// Returns the file and the key, formatted for a message.
  [[nodiscard]] std::string place() const;
  /// Returns the file, and the line if it is known.
  [[nodiscard]] std::string location() const;

  /// Serializes the value, on one line unless `indent` is given. Throws InputError if a string is
  /// not UTF-8.
  [[nodiscard]] std::string dump(int indent = -1) const;

 private:
  [[nodiscard]] Json child(const nlohmann::json& value, std::string path) const;
  [[nodiscard]] Json item(size_t index) const;
  static Json own(nlohmann::json value);

  std::shared_ptr<const nlohmann::json> value_;  // Shares ownership of the whole document.
  std::string source_;
  std::string path_;
  std::shared_ptr<const Marks> marks_;
  Mark mark_;  // An absent value has its parent's mark.
};

}  // namespace burnish
