#include "checkpoint/side_files.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/output_folder.h"

namespace burnish {
namespace {

constexpr int kMaxDepth = 16;

bool matches(const std::vector<std::string>& patterns, const std::string& path) {
  return std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
    return ::fnmatch(pattern.c_str(), path.c_str(), 0) == 0;
  });
}

// The output is what people upload, and a `.env` may hold their keys.
bool is_private(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') && name != ".gitattributes";
}

}  // namespace

const std::vector<std::string>& other_weight_patterns() {
  static const std::vector<std::string> kPatterns = {
      "*.bin",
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
      "checkpoint-*/*",
  };
  return kPatterns;
}

SideFiles::SideFiles(fs::path source, const std::vector<std::string>& replaced)
    : folder(std::move(source)) {
  // What is written anew, and what belongs to the tool that fetched the folder.
  const std::vector<std::string> not_side_files = {
      kConfigFile, kWeightsFile,  "model-*-of-*.safetensors",
      kIndexFile,  kManifestFile, kReportFile,
      kReportPage, kCardFile,     ".git",
      ".git/",     ".cache/",     ".huggingface/"};
  for (fs::recursive_directory_iterator entry(folder,
                                              fs::directory_options::follow_directory_symlink);
       entry != fs::end(entry); ++entry) {
    const fs::path path = entry->path().lexically_relative(folder);
    const std::string name = path.string() + (entry->is_directory() ? "/" : "");
    if (matches(not_side_files, name) || std::count(replaced.begin(), replaced.end(), name) > 0) {
      entry.disable_recursion_pending();
    } else if (matches(other_weight_patterns(), name) || name.ends_with(".safetensors") ||
               is_private(path)) {
      entry.disable_recursion_pending();
      left_out.push_back(name);
    } else if (entry->is_regular_file()) {
      kept.push_back(path);
      bytes += static_cast<int64_t>(entry->file_size());
    } else if (!entry->is_directory() || entry.depth() >= kMaxDepth) {
      throw InputError(
          "{} cannot be copied: it is a broken link, a special file, or more than {} "
          "folders deep. Repair it or move it out of the model's folder.",
          entry->path().string(), kMaxDepth);
    }
  }
  std::sort(kept.begin(), kept.end());
  std::sort(left_out.begin(), left_out.end());
}

void SideFiles::copy_to(const fs::path& destination) const {
  for (const fs::path& path : kept) {
    const fs::path copy = destination / path;
    fs::create_directories(copy.parent_path());
    fs::copy_file(folder / path, copy);
    // A cache may keep its files read-only or private; the copy is like the rest of the output.
    fs::permissions(copy, fs::status(destination).permissions() & static_cast<fs::perms>(0666));
    File::open(copy).sync();
  }
}

}  // namespace burnish
