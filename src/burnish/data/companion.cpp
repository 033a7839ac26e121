#include "data/companion.h"

#include <cstdlib>

#include "base/error.h"
#include "io/model_files.h"

namespace burnish {
namespace {

constexpr const char* kProgram = "burnish-companion";
constexpr int kProtocol = 3;

// The companion that was installed with this executable comes before any other in PATH. A wheel
// puts it in the `bin` of the prefix that holds the executable, which may lie deeper, in
// `lib/pythonX/site-packages`.
std::string find_companion() {
  if (const char* chosen = std::getenv("BURNISH_COMPANION")) return chosen;
  std::error_code error;
  const fs::path folder = fs::read_symlink("/proc/self/exe", error).parent_path();
  if (fs::exists(folder / kProgram, error)) return folder / kProgram;
  const fs::path in_prefix = (folder / "../../../../bin" / kProgram).lexically_normal();
  if (folder.filename() == "burnish.scripts" && fs::exists(in_prefix, error)) return in_prefix;
  return kProgram;
}

// Each request writes its own token set, and the samples' pixels stay in that file.
class CompanionSamples final : public SampleSource {
 public:
  CompanionSamples(Companion& companion, const Json& answer, Log& log)
      : companion_(companion),
        log_(log),
        folder_(companion.scratch_folder()),
        continuous_(answer["continuous"].boolean()) {
    if (!answer["count"].is_null()) count_ = answer["count"].integer(0, INT64_MAX);
  }

  [[nodiscard]] std::optional<int64_t> count() const override { return count_; }
  [[nodiscard]] bool is_continuous() const override { return continuous_; }
  [[nodiscard]] std::string place(int64_t index) const override { return places_.at(index); }

  Samples take(std::span<const int64_t> indices) override {
    const fs::path file = folder_ / fmt::format("{}.safetensors", indices[0]);
    const std::vector<std::string> places = companion_.save_samples(indices, file, log_);
    for (size_t i = 0; i < places.size(); ++i) places_[indices[i]] = places[i];
    return TokenSet(file).take_all();
  }

 private:
  Companion& companion_;
  Log& log_;
  fs::path folder_;
  bool continuous_;
  std::optional<int64_t> count_;
  std::map<int64_t, std::string> places_;
};

void forward_log(const Json& answer, Log& log) {
  for (const Json& entry : answer["log"].items())
    log.add(static_cast<LogLevel>(entry["level"].choice({"detail", "note", "warning"})),
            entry["message"].string());
}

}  // namespace

std::string Companion::exchange(const std::string& request, const char* command) {
  if (channel_) return channel_->answer(request);
  if (!process_) program_ = find_companion();
  try {
    if (!process_) process_ = std::make_unique<ChildProcess>(program_);
  } catch (const std::system_error& error) {
    throw MachineError(
        "Text, images and hub ids need {}, which did not start: {}. Install Burnish's "
        "Python package, or set BURNISH_COMPANION to that program's path.",
        program_, error.code().message());
  }
  if (std::optional<std::string> line = process_->exchange(request)) return std::move(*line);
  stop();
  throw MachineError("{} ended without an answer to `{}`.", program_, command);
}

fs::path Companion::scratch_folder() {
  if (!scratch_) {
    scratch_.emplace();
    // Pixels can take gigabytes, and a job that is interrupted or killed runs no destructor.
    const char* cleanup = R"(trap '' INT TERM HUP; read line; rm -rf -- "$0")";
    cleaner_.emplace("/bin/sh", std::vector<std::string>{"-c", cleanup, scratch_->path()});
  }
  fs::path folder = scratch_->path() / std::to_string(folders_++);
  fs::create_directory(folder);
  return folder;
}

Json Companion::call(const char* command, const Json::Members& arguments) {
  const Json request = Json::object(
      {{"protocol", kProtocol}, {"command", command}, {"arguments", Json::object(arguments)}});
  Json answer =
      Json::parse(exchange(request.dump(), command), fmt::format("The answer of {}", kProgram));
  if (answer.contains("error")) {
    throw Error(answer["kind"].string() == "input" ? Error::Kind::kInput : Error::Kind::kMachine,
                answer["error"].string());
  }
  return answer;
}

fs::path Companion::download(const std::string& hub_id, const std::vector<std::string>& skip,
                             bool show_progress, const std::string& revision) {
  const Json answer = call("download", {{"hub_id", hub_id},
                                        {"skip", Json::array_of(skip)},
                                        {"show_progress", show_progress},
                                        {"revision", revision}});
  fs::path folder = answer["folder"].string();
  const std::vector<std::string> skipped = answer["skipped"].strings();
  const ModelFiles files(folder, {skipped.begin(), skipped.end()});
  std::vector<std::string> wanted;
  std::ranges::copy_if(skipped, std::back_inserter(wanted),
                       [&](const std::string& name) { return files.needed.contains(name); });
  if (!wanted.empty()) {
    call("download_files", {{"hub_id", hub_id},
                            {"names", Json::array_of(wanted)},
                            {"commit", folder.filename().string()}});
  }
  return folder;
}

fs::path Companion::outline(const std::string& hub_id, const std::vector<std::string>& skip,
                            const std::string& revision) {
  return call("outline", {{"hub_id", hub_id},
                          {"skip", Json::array_of(skip)},
                          {"revision", revision},
                          {"folder", scratch_folder().string()}})["folder"]
      .string();
}

std::unique_ptr<SampleSource> Companion::open_dataset(const Reader& reader, const std::string& name,
                                                      const DatasetOptions& options, Log& log,
                                                      int64_t max_tokens) {
  const Json answer =
      call("open_dataset", {{"model", reader.model.string()},
                            {"sees", reader.takes_images},
                            {"name", name},
                            {"split", options.split},
                            {"subset", options.subset},
                            {"text_column", options.text_column},
                            {"dvc_repository", options.dvc_repository},
                            {"image_options", Json::array_of(options.image_options)},
                            {"streaming", options.streaming},
                            {"max_tokens", max_tokens},
                            {"show_progress", log.shows_progress()},
                            {"scratch", scratch_folder().string()}});
  forward_log(answer, log);
  return std::make_unique<CompanionSamples>(*this, answer, log);
}

std::vector<std::string> Companion::save_samples(std::span<const int64_t> indices,
                                                 const fs::path& file, Log& log,
                                                 const Json::Members& metadata) {
  const Json answer = call("save_rows", {{"indices", Json::array({indices.begin(), indices.end()})},
                                         {"output", file.string()},
                                         {"metadata", Json::object(metadata)}});
  forward_log(answer, log);
  return answer["places"].strings();
}

Companion::Prompts Companion::encode(const Reader& reader, const std::vector<std::string>& prompts,
                                     bool chat, const std::vector<std::string>& images,
                                     const std::vector<std::string>& image_options) {
  const fs::path file = scratch_folder() / "prompts.safetensors";
  const Json answer = call("encode", {{"model", reader.model.string()},
                                      {"sees", reader.takes_images},
                                      {"prompts", Json::array_of(prompts)},
                                      {"chat", chat},
                                      {"images", Json::array_of(images)},
                                      {"image_options", Json::array_of(image_options)},
                                      {"output", file.string()}});
  return {TokenSet(file).take_all(), answer["used_template"].boolean(),
          answer["end_ids"].integers(0, INT32_MAX)};
}

std::vector<std::string> Companion::decode(const std::vector<int64_t>& prompts,
                                           const std::vector<int32_t>& tokens) {
  const Json answer =
      call("decode", {{"prompts", Json::array_of(prompts)}, {"tokens", Json::array_of(tokens)}});
  return answer["pieces"].strings();
}

bool could_be_hub_id(const std::string& name) {
  return !name.empty() && name.find_first_of("./~") != 0 && name.back() != '/' &&
         std::count(name.begin(), name.end(), '/') <= 1;
}

}  // namespace burnish
