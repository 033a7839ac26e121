#include "io/manifest.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.h"
#include "burnish/version.h"
#include "io/model_files.h"
#include "io/tensor_file.h"

namespace burnish {
namespace {

constexpr int kManifestVersion = 1;
constexpr int64_t kHashedAtOnce = 1 << 20;

}  // namespace

std::string checksum_of_file(const fs::path& path) {
  const File file = File::open(path);
  const int64_t size = file.size();
  if (path.extension() == ".safetensors")
    return checksum_of_weights(size, sum_of_words(file, 0, size));
  Hash hash;
  std::vector<std::byte> piece;
  for (int64_t offset = 0; offset < size; offset += kHashedAtOnce) {
    piece.resize(std::min(kHashedAtOnce, size - offset));
    file.read(offset, piece);
    hash.add(piece);
  }
  return fmt::format("{}:{}", size, hash.text());
}

std::string checksum_of_text(std::string_view text) {
  Hash hash;
  for (size_t offset = 0; offset < text.size(); offset += kHashedAtOnce)
    hash.add(text.substr(offset, kHashedAtOnce));
  return fmt::format("{}:{}", text.size(), hash.text());
}

std::string checksum_of_weights(int64_t bytes, uint64_t word_sum) {
  return fmt::format("{}:{:016x}", bytes, word_sum);
}

Manifest Manifest::read(const fs::path& folder) {
  const fs::path path = folder / kManifestFile;
  if (!fs::is_regular_file(fs::symlink_status(path))) return {};
  const Json document = Json::read(path);
  if (document["format_version"].integer(1, INT32_MAX) > kManifestVersion)
    document["format_version"].reject("1: a newer Burnish wrote this folder");
  Manifest manifest{.settings = document["settings"]};
  for (const Json& entry : document["files"].items()) {
    const std::string name = entry.string();
    if (!stays_below(name)) entry.reject("a path inside the model's folder");
    manifest.files[name] = document["checksums"][name].or_else("").string();
  }
  return manifest;
}

void Manifest::write(const fs::path& folder) const {
  const auto names = keys_of(files);
  const Json document = Json::object({{"format_version", kManifestVersion},
                                      {"burnish_version", std::string(version())},
                                      {"settings", settings},
                                      {"files", Json::array_of(names)},
                                      {"checksums", Json::object({files.begin(), files.end()})}});
  write_text(folder / kManifestFile, document.dump(2) + "\n");
}

bool is_newer(const fs::path& file, const fs::path& reference) {
  return fs::last_write_time(file) > fs::last_write_time(reference) + std::chrono::seconds(2);
}

std::vector<std::string> files_below(const fs::path& folder) {
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_symlink() || !entry.is_directory())
      files.push_back(entry.path().lexically_relative(folder));
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace burnish
