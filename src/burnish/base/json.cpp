#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/json_extent.h"
#include "base/ranges.h"
#include "base/text.h"

namespace burnish {
namespace {

using Value = nlohmann::json;

// Keys are truncated in paths, because every value nested under a key stores a copy of it.
constexpr size_t kMaxKeyShown = 256;

bool is_integer_in(const Value& value, int64_t min, int64_t max) {
  if (!value.is_number_integer()) return false;
  if (value.is_number_unsigned() && value.get<uint64_t>() > uint64_t{INT64_MAX}) return false;
  return value.get<int64_t>() >= min && value.get<int64_t>() <= max;
}

// Truncates `text` to `limit` bytes without splitting a UTF-8 character.
std::string shortened(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  while (limit > 0 && (text[limit] & 0xC0) == 0x80) --limit;
  return fmt::format("{}...", text.substr(0, limit));
}

// Python's json module writes these literals, as in Mamba's `time_step_limit`, although they are
// not valid JSON. Each is kept as a string that starts with a NUL, and is written back unchanged.
constexpr std::array<std::string_view, 3> kPythonNumbers = {"-Infinity", "Infinity", "NaN"};

std::string placeholder_for(std::string_view number) {
  return fmt::format(R"("\u0000{}")", number);
}

std::string with_placeholders(std::string_view text) {
  std::string result;
  for (bool quoted = false; !text.empty();) {
    const auto* number =
        std::find_if(kPythonNumbers.begin(), kPythonNumbers.end(),
                     [&](std::string_view word) { return text.starts_with(word); });
    if (!quoted && number != kPythonNumbers.end()) {
      result += placeholder_for(*number);
      text.remove_prefix(number->size());
      continue;
    }
    const std::string_view letters = text.substr(0, quoted && text[0] == '\\' ? 2 : 1);
    quoted = quoted != (letters == "\"");
    result += letters;
    text.remove_prefix(letters.size());
  }
  return result;
}

std::string without_placeholders(std::string text) {
  for (const std::string_view number : kPythonNumbers) {
    const std::string held = placeholder_for(number);
    std::string result;
    size_t start = 0;
    for (size_t at = 0; (at = text.find(held, start)) != std::string::npos;
         start = at + held.size())
      result.append(text, start, at - start).append(number);
    if (start > 0) text = result.append(text, start);
  }
  return text;
}

Value parse_value(std::string_view text) {
  const auto occurs = [&](std::string_view word) { return text.find(word) != text.npos; };
  const bool plain = std::none_of(kPythonNumbers.begin(), kPythonNumbers.end(), occurs);
  return plain ? Value::parse(text) : Value::parse(with_placeholders(text));
}

}  // namespace

Json Json::own(Value value) {
  Json json;
  json.value_ = std::make_shared<const Value>(std::move(value));
  return json;
}

Json Json::parse(std::string_view text, std::string source) {
  // Check the limits first: the parser has none, and copying or printing a value is recursive.
  const JsonExtent extent(text);
  if (extent.depth > kMaxDepth) {
    throw InputError("{} nests more than {} levels deep, which is the limit. Is it the right file?",
                     source, kMaxDepth);
  }
  if (extent.values > JsonExtent::kMaxValues) {
    throw InputError("{} has {}; the limit is {}. Split it.", source,
                     count_of(extent.values, "value"), count_of(JsonExtent::kMaxValues, "value"));
  }
  try {
    Json json = own(parse_value(text));
    json.source_ = std::move(source);
    return json;
  } catch (const Value::exception& error) {
    const std::string_view reason = error.what();  // "[json.exception...] reason"
    throw InputError("{} is not valid JSON: {}.", source,
                     shortened(reason.substr(reason.find(' ') + 1), 200));
  }
}

Json Json::read(const std::string& path) { return parse(read_text(path, kMaxBytes), path); }

Json::Json() {
  static const auto kNull = std::make_shared<const Value>();
  value_ = kNull;
}
Json::Json(bool value) : Json(own(value)) {}
Json::Json(int64_t value) : Json(own(value)) {}
Json::Json(double value) : Json(own(value)) {}
Json::Json(const std::string& value) : Json(own(value)) {}

Json Json::text(const std::string& bytes) {
  return own(Value::parse(Value(bytes).dump(-1, ' ', false, Value::error_handler_t::replace)));
}

Json Json::texts(const std::vector<std::string>& items) {
  return array(map_to_vector(items, [](const std::string& item) { return text(item); }));
}

Json Json::object(const Members& members) {
  Value result = Value::object();
  for (const auto& [key, member] : members) result[key] = *member.value_;
  return own(std::move(result));
}

Json Json::array(const std::vector<Json>& items) {
  Value result = Value::array();
  for (const Json& item : items) result.push_back(*item.value_);
  return own(std::move(result));
}

Json Json::with(const std::string& key, const Json& value) const {
  if (!is_object()) reject("an object");
  Value copy = *value_;
  copy[key] = *value.value_;
  return holding(own(std::move(copy)));
}

Json Json::without(const std::string& key) const {
  if (!is_object()) reject("an object");
  Value copy = *value_;
  copy.erase(key);
  return holding(own(std::move(copy)));
}

Json Json::holding(const Json& value) const {
  Json json = *this;
  json.value_ = value.value_;
  return json;
}

Json Json::with_strings(const std::function<Json(const Json& text)>& change) const {
  if (is_string()) return holding(change(*this));
  if (is_array()) {
    std::vector<Json> changed = items();
    for (Json& entry : changed) entry = entry.with_strings(change);
    return holding(array(changed));
  }
  if (!is_object()) return *this;
  Members changed = members();
  for (auto& member : changed) member.second = member.second.with_strings(change);
  return holding(object(changed));
}

Json Json::child(const Value& value, std::string path) const {
  Json json;
  json.value_ = {value_, &value};
  json.source_ = source_;
  json.path_ = std::move(path);
  json.marks_ = marks_;
  json.mark_ = marks_ && marks_->contains(json.path_) ? marks_->at(json.path_) : mark_;
  return json;
}

Json Json::item(size_t index) const {
  return child((*value_)[index], fmt::format("{}[{}]", path_, index));
}

Json Json::operator[](const std::string& key) const {
  if (!is_object() && !is_null()) reject("an object");
  const std::string shown = shortened(key, kMaxKeyShown);
  return child(contains(key) ? value_->at(key) : *Json().value_,
               path_.empty() ? shown : path_ + "." + shown);
}

bool Json::contains(const std::string& key) const { return value_->contains(key); }
bool Json::equals(const Json& other) const { return *value_ == *other.value_; }
bool Json::is_null() const { return value_->is_null(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_array() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object(); }
bool Json::is_empty() const { return value_->empty(); }

Json Json::or_else(const Json& fallback) const {
  if (!is_null()) return *this;
  if (!fallback.source_.empty() && !fallback.is_null()) return fallback;
  return holding(fallback);
}

bool Json::boolean() const {
  if (!value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

int64_t Json::integer(int64_t min, int64_t max) const {
  if (!is_integer_in(*value_, min, max)) {
    reject(min == INT64_MIN ? "a whole number"
                            : fmt::format("a whole number from {} to {}", min, max));
  }
  return value_->get<int64_t>();
}

std::vector<int64_t> Json::integers(int64_t min, int64_t max) const {
  if (!is_array()) reject("a list of whole numbers");
  std::vector<int64_t> result;
  result.reserve(value_->size());
  for (const Value& value : *value_) {
    result.push_back(is_integer_in(value, min, max) ? value.get<int64_t>()
                                                    : item(result.size()).integer(min, max));
  }
  return result;
}

double Json::number() const {
  if (!value_->is_number()) reject("a number");
  return value_->get<double>();
}

double Json::number(double min, double max) const {
  if (!value_->is_number() || number() < min || number() > max) {
    reject(fmt::format("a number from {} to {}", min, max));
  }
  return number();
}

double Json::positive_number() const {
  if (!value_->is_number() || number() <= 0) reject("a number above 0");
  return number();
}

std::string Json::string() const {
  if (!value_->is_string()) reject("a string");
  return value_->get<std::string>();
}

std::vector<std::string> Json::strings() const {
  if (!is_array()) reject("a list");
  std::vector<std::string> result;
  while (result.size() < value_->size()) result.push_back(item(result.size()).string());
  return result;
}

std::vector<Json> Json::items() const {
  if (!is_array()) reject("a list");
  std::vector<Json> result;
  for (size_t i = 0; i < value_->size(); ++i) result.push_back(item(i));
  return result;
}

Json::Members Json::members() const {
  if (!is_object()) reject("an object");
  Members result;
  for (const auto& member : value_->items()) {
    result.emplace_back(member.key(), (*this)[member.key()]);
  }
  std::stable_sort(result.begin(), result.end(), [](const auto& a, const auto& b) {
    return a.second.mark_.order < b.second.mark_.order;
  });
  return result;
}

size_t Json::choice(const std::vector<std::string>& names, std::string_view prefix) const {
  if (!is_string()) reject("one of " + list_of(names));
  std::string word = lower_case(string());
  if (word.starts_with(prefix)) word.erase(0, prefix.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (lower_case(names[i]) == word) return i;
  }
  reject(fmt::format("one of {}. The nearest is {}", list_of(names),
                     nearest(shortened(string(), 80), names)));
}

void Json::require_keys(const std::vector<std::string>& keys) const {
  for (const auto& [key, member] : members()) {
    if (std::count(keys.begin(), keys.end(), key) > 0) continue;
    throw InputError(
        "{} is not a key that is allowed here. The nearest is `{}`; check its indentation too.",
        member.place(), nearest(shortened(key, 80), keys));
  }
}

std::string Json::location() const {
  return mark_.line > 0 ? fmt::format("{} line {}", source_, mark_.line) : source_;
}

std::string Json::place() const {
  const std::string key = mark_.line > 0 ? path_.substr(path_.rfind('.') + 1) : path_;
  return key.empty() ? location() : fmt::format("{}: `{}`", location(), key);
}

void Json::reject(std::string_view expected) const {
  const std::string found =
      value_.get() == Json().value_.get()
          ? "missing"
          : without_placeholders(value_->dump(-1, ' ', /*ensure_ascii=*/true));
  throw InputError("{} is {}; expected {}.", place(), shortened(found, 80), expected);
}

std::string Json::dump(int indent) const {
  try {
    return without_placeholders(value_->dump(indent));
  } catch (const Value::type_error&) {
    throw InputError("A prompt or file name is not valid UTF-8: {}",
                     shortened(value_->dump(-1, ' ', false, Value::error_handler_t::replace), 200));
  }
}

}  // namespace burnish
