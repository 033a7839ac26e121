#include "data/companion.h"

#include <cstdlib>

#include "base/error.h"

namespace burnish {
namespace {

constexpr const char* kProgram = "burnish-companion";
constexpr int kProtocol = 1;

// The companion that was installed with this executable comes before any other in PATH. A wheel
// puts it in the `bin` of the prefix that holds the executable, which may lie deeper, in
// `lib/pythonX/site-packages`.
std::string find_companion() {
  if (const char* chosen = std::getenv("BURNISH_COMPANION")) return chosen;
  std::error_code error;
  const fs::path folder = fs::read_symlink("/proc/self/exe", error).parent_path();
  std::vector<fs::path> candidates = {folder / kProgram};
  if (folder.filename() == "burnish.scripts") {
    candidates.push_back((folder / "../../../../bin" / kProgram).lexically_normal());
  }
  for (const fs::path& candidate : candidates) {
    if (fs::exists(candidate, error)) return candidate;
  }
  return kProgram;
}

}  // namespace

Json Companion::call(const char* command, const Json::Members& arguments) {
  const Json request = Json::object(
      {{"protocol", kProtocol}, {"command", command}, {"arguments", Json::object(arguments)}});
  if (!process_) program_ = find_companion();
  try {
    if (!process_) process_ = std::make_unique<ChildProcess>(program_);
  } catch (const std::system_error& error) {
    throw MachineError(
        "Text and hub ids need {}, which did not start: {}. Install Burnish's "
        "Python package, or set BURNISH_COMPANION to that program's path.",
        program_, error.code().message());
  }
  const std::optional<std::string> line = process_->exchange(request.dump());
  if (!line) {
    stop();
    throw MachineError("{} ended without an answer to `{}`.", program_, command);
  }
  Json answer = Json::parse(*line, fmt::format("The answer of {}", kProgram));
  if (answer.contains("error")) {
    throw Error(answer["kind"].string() == "input" ? Error::Kind::kInput : Error::Kind::kMachine,
                answer["error"].string());
  }
  return answer;
}

fs::path Companion::download(const std::string& hub_id, const std::vector<std::string>& skip,
                             bool show_progress) {
  return call("download", {{"hub_id", hub_id},
                           {"skip", Json::array_of(skip)},
                           {"show_progress", show_progress}})["folder"]
      .string();
}

fs::path Companion::outline(const std::string& hub_id, const std::vector<std::string>& skip,
                            const fs::path& folder) {
  return call("outline", {{"hub_id", hub_id},
                          {"skip", Json::array_of(skip)},
                          {"folder", folder.string()}})["folder"]
      .string();
}

TokenSet Companion::tokenize(const fs::path& model, const fs::path& file, Content content,
                             int64_t vocabulary) {
  const TemporaryFolder folder;
  const fs::path output = folder.path() / "tokens.safetensors";
  call(content == Content::kText ? "tokenize_text" : "tokenize_rows",
       {{"model", model.string()}, {"file", file.string()}, {"output", output.string()}});
  return read_token_set(output, file, vocabulary);
}

Companion::Prompts Companion::encode(const fs::path& model, const std::vector<std::string>& prompts,
                                     bool chat) {
  const Json answer = call(
      "encode", {{"model", model.string()}, {"prompts", Json::array_of(prompts)}, {"chat", chat}});
  Prompts result{.used_template = answer["used_template"].boolean(),
                 .end_ids = answer["end_ids"].integers(0, INT32_MAX)};
  for (const Json& row : answer["ids"].items()) {
    const std::vector<int64_t> ids = row.integers(0, INT32_MAX);
    result.ids.emplace_back(ids.begin(), ids.end());
  }
  return result;
}

std::vector<std::string> Companion::decode(const std::vector<int64_t>& prompts,
                                           const TokenRow& tokens) {
  const Json answer =
      call("decode", {{"prompts", Json::array_of(prompts)}, {"tokens", Json::array_of(tokens)}});
  return answer["pieces"].strings();
}

}  // namespace burnish
