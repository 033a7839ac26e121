#include "tensor/dtype.h"

#include <array>

namespace burnish {
namespace {

struct Entry {
  std::string_view name;
  int64_t size;
};

// The entries are in the order of DType.
constexpr auto kEntries = std::to_array<Entry>({
    {"F32", 4},     {"BF16", 2},    {"F16", 2},         {"F64", 8},         {"F8_E4M3", 1},
    {"F8_E5M2", 1}, {"F8_E8M0", 1}, {"F8_E4M3FNUZ", 1}, {"F8_E5M2FNUZ", 1}, {"C64", 8},
    {"I8", 1},      {"I16", 2},     {"I32", 4},         {"I64", 8},         {"U8", 1},
    {"U16", 2},     {"U32", 4},     {"U64", 8},         {"BOOL", 1},
});
static_assert(kEntries.size() == static_cast<size_t>(DType::kBool) + 1);

}  // namespace

int64_t size_of(DType dtype) { return kEntries[static_cast<size_t>(dtype)].size; }

std::string_view name_of(DType dtype) { return kEntries[static_cast<size_t>(dtype)].name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kEntries.size(); ++i) {
    if (kEntries[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace burnish
