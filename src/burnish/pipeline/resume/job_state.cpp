#include "pipeline/resume/job_state.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "io/checksum.h"
#include "io/file_name.h"

namespace burnish {
namespace {

constexpr const char* kEntry = "burnish_job";
constexpr const char* kRows = "sampled_rows";
constexpr const char* kCached = "carried/";
constexpr int64_t kRangeWords = sizeof(WrittenRange) / sizeof(int64_t);

constexpr std::array kFigures = {std::pair{"rounding_errors", &JobState::rounding_errors},
                                 std::pair{"pruning_errors", &JobState::pruning_errors},
                                 std::pair{"expert_tokens", &JobState::expert_tokens},
                                 std::pair{"sensitivities", &JobState::sensitivities},
                                 std::pair{"measures", &JobState::measures}};
constexpr std::array kFiles = {std::pair{"finished_files/", &JobState::finished_files},
                               std::pair{"files/", &JobState::files}};

Json describe(const JobState& state) {
  Json::Members members = {{"format_version", kJobStateVersion},
                           {"steps", state.steps},
                           {"pieces", state.chunks},
                           {"share_done", state.share_done},
                           {"outcome", state.outcome},
                           {"warnings", Json::texts(state.warnings)}};
  for (const auto& [key, member] : kFigures) {
    Json::Members figures;
    for (const auto& [name, values] : state.*member)
      figures.emplace_back(name, Json::array_of(values));
    members.emplace_back(key, Json::object(figures));
  }
  return Json::object(members);
}

Tensor table_of(const std::vector<WrittenRange>& written_ranges) {
  Tensor table(DType::kI64, {std::ssize(written_ranges), kRangeWords});
  std::memcpy(table.row(0), written_ranges.data(), table.bytes().size());
  return table;
}

std::vector<WrittenRange> ranges_in(const TensorFileReader& file, const TensorInfo& table,
                                    const std::string& name) {
  const auto require = [&](bool sound) {
    if (!sound) throw InputError("{}: `{}` is damaged.", file.file().path().string(), table.name);
  };
  require(table.dtype == DType::kI64 && table.shape.size() == 2 && table.shape[0] > 0 &&
          table.shape[1] == kRangeWords && is_file_name(name));
  std::vector<WrittenRange> written_ranges(table.shape[0]);
  file.read(table.name, 0, std::as_writable_bytes(std::span(written_ranges)));
  for (const WrittenRange& range : written_ranges)
    require(range.begin >= 0 && range.written >= 0 && range.written <= range.size);
  return written_ranges;
}

}  // namespace

void write_job_state(const fs::path& path, const JobState& state, const NamedTensors& cached,
                     const std::function<Tensor(const Tensor&)>& to_host) {
  NamedTensors tensors;
  for (const auto& [name, tensor] : cached) tensors[kCached + name] = tensor;
  for (const auto& [prefix, member] : kFiles) {
    for (const auto& [name, written_ranges] : state.*member)
      tensors[prefix + name] = table_of(written_ranges);
  }
  if (state.sampled_rows.defined()) tensors[kRows] = state.sampled_rows;

  std::vector<TensorInfo> layout = {balance_entry()};
  for (const auto& [name, tensor] : tensors)
    layout.push_back({name, tensor.dtype(), tensor.shape()});
  TensorFileWriter writer(path, layout, {{kEntry, describe(state).dump()}});
  for (const auto& [name, tensor] : tensors) {
    if (tensor.storage_bytes() > 0) writer.write(name, 0, to_host(tensor).bytes());
  }
  write_balance(writer);
}

SavedJob::SavedJob(const fs::path& path) : file_(path) {
  if (!file_.metadata().contains(kEntry) || !sums_to(file_.file(), 0))
    throw InputError("{} is damaged.", path.string());
}

JobState SavedJob::state() const {
  const Json description = Json::parse(file_.metadata().at(kEntry), file_.file().path());
  static_cast<void>(description["format_version"].integer(1, kJobStateVersion));
  JobState state{.steps = description["steps"].integer(0, INT32_MAX),
                 .chunks = description["pieces"].integer(0, INT32_MAX),
                 .share_done = description["share_done"].number(0, 1),
                 .outcome = description["outcome"],
                 .warnings = description["warnings"].strings()};
  for (const auto& [key, member] : kFigures) {
    for (const auto& [name, values] : description[key].members()) {
      std::vector<double>& figures = (state.*member)[name];
      // JSON has only null for a number that overflowed.
      for (const Json& value : values.items()) figures.push_back(value.or_else(HUGE_VAL).number());
    }
  }
  for (const auto& [name, tensor] : file_.tensors()) {
    const std::string leaf = name.substr(name.find('/') + 1);
    if (name == kRows) state.sampled_rows = file_.read(name);
    for (const auto& [prefix, member] : kFiles) {
      if (name.starts_with(prefix)) (state.*member)[leaf] = ranges_in(file_, tensor, leaf);
    }
  }
  return state;
}

Tensor SavedJob::cached(const std::string& name) const {
  return file_.tensors().contains(kCached + name) ? file_.read(kCached + name) : Tensor();
}

}  // namespace burnish
