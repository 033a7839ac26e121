#include "pipeline/resume/journal.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "io/work_folder.h"
#include "pipeline/resume/identity.h"

namespace burnish {
namespace {

using namespace std::chrono_literals;

constexpr const char* kStatePrefix = "state-";
constexpr const char* kPartialPrefix = "partial-";
constexpr const char* kDamaged = "The work of an earlier run cannot be used, so this starts again:";

// Commits may take 1 / kTimeParts of the job's time, plus kHeadStart.
constexpr int kTimeParts = 30;
constexpr auto kHeadStart = 30ms;
// The expected time of a commit for each byte of hidden states.
constexpr auto kTimeForByte = 1ns;
// After an input error the user will change the command, and could not resume. The saved work is
// therefore deleted if it took less time than this.
constexpr auto kWorthKeeping = 60s;

std::vector<fs::path> entries_of(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with(prefix)) paths.push_back(entry.path());
  }
  return paths;
}

// The state files are deleted first, so that none outlives the files that it describes.
void clear(const fs::path& folder) {
  for (const char* prefix : {kStatePrefix, ""}) {
    for (const fs::path& path : entries_of(folder, prefix)) fs::remove_all(path);
  }
}

void require_intact(const fs::path& folder, const WrittenRangesByFile& files) {
  for (const auto& [name, written_ranges] : files) {
    if (!is_intact(File::open(folder / name), written_ranges))
      throw InputError("{} has changed.", (folder / name).string());
  }
}

}  // namespace

void Journal::run_resumable(const ResumeOptions& options, const std::function<void()>& job) {
  if (ranks_.is_first()) resume_or_clear_folder(options);
  std::string folder = ranks_.is_first() ? options.output->work() : "";
  ranks_.broadcast_list(folder);
  folder_ = folder;
  saves_cache_ = options.saves_cache;
  started_ = Clock::now();
  resumed_ = true;  // No work may be discarded before the state has been read.
  int64_t earlier = 0;
  try {
    load();
    earlier = serial_;
    job();
  } catch (const Error& error) {
    abandon(error.kind());
    throw;
  } catch (...) {
    abandon(Error::Kind::kMachine);
    throw;
  }
  folder_.clear();
  log_.detail("Saving the progress {} took {:.3f} s.", count_of(serial_ - earlier, "time"),
              std::chrono::duration<double>(spent_).count());
}

void Journal::resume_or_clear_folder(const ResumeOptions& options) const {
  const fs::path folder = options.output->work();
  const std::string output = folder.parent_path().parent_path();
  if (!entries_of(folder, kStatePrefix).empty() || options.output->was_publishing()) {
    std::vector<std::string> changes;
    std::vector<std::string> additions;  // Entries that the release which began the job lacked.
    try {
      const Json job = Json::read(folder / kJobFile);
      if (job["format_version"].integer(1, INT32_MAX) > kJobStateVersion)
        changes.emplace_back("its format, which is that of a newer Burnish");
      for (const std::string& key : changed_keys(options.identity, job["identity"]))
        (job["identity"].contains(key) ? changes : additions).push_back(key);
      // A job that was publishing has written all its weights.
      if (changes.empty() && (additions.empty() || options.output->was_publishing())) return;
      if (changes.empty()) {
        log_.note(
            "Starting again: an earlier release of Burnish began the work in {}, and this one "
            "differs in {}.",
            output, list_of(additions));
      }
    } catch (const InputError& error) {
      if (options.output->was_publishing() && !options.overwrites)
        throw InputError("{} Pass --overwrite to start again.", error.what());
      log_.warn("{} {}", kDamaged, error.what());
    }
    if (!changes.empty()) replace_other_work(output, changes, options.overwrites, log_);
  }
  clear(folder);
  write_text(
      folder / kJobFile,
      Json::object({{"format_version", kJobStateVersion}, {"identity", options.identity}}).dump(2));
  for (const fs::path& made : {folder.parent_path(), fs::path(output)})
    File::open_folder(made).sync();
}

fs::path Journal::state_path(int64_t serial) const {
  return folder_ / fmt::format("{}{}-{}.safetensors", kStatePrefix, ranks_.own(), serial);
}

fs::path Journal::folder_of(int64_t step) const {
  return folder_ / fmt::format("step-{}", step + 1);
}

// No rank is more than one state ahead of another, and each keeps its last two.
void Journal::load() {
  const std::string prefix = fmt::format("{}{}-", kStatePrefix, ranks_.own());
  for (const fs::path& path : entries_of(folder_, prefix)) {
    const std::string name = path.filename();
    int32_t serial = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), serial);
    serial_ = std::max<int64_t>(serial_, serial);
  }
  for (const auto& theirs : ranks_.gather_lists(std::vector{serial_}))
    serial_ = std::min(serial_, theirs[0]);
  std::string fault;
  try {
    if (serial_ > 0) state_ = saved_.emplace(state_path(serial_)).state();
    require_intact(folder_of(state_.steps - 1), state_.finished_files);
    require_intact(folder_of(state_.steps), state_.files);
  } catch (const InputError& error) {
    fault = error.what();
  }
  for (const std::string& theirs : ranks_.gather(fault)) {
    if (theirs.empty() || std::exchange(serial_, 0) == 0) continue;
    log_.warn("{} {}", kDamaged, theirs);
    state_ = {};
    saved_.reset();
  }
  for (const fs::path& path : entries_of(folder_, prefix)) {
    if (path != state_path(serial_)) fs::remove(path);
  }
  resumed_ = serial_ > 0;
  if (!resumed_) return;
  log_.note(
      "Resuming an earlier run, which had done {:.0f}% of the work. Progress counts the rest.",
      100 * state_.share_done);
  log_.skip_to(state_.share_done);
  for (const std::string& warning : state_.warnings) log_.add(LogLevel::kWarning, warning);
}

fs::path Journal::begin_step() {
  fs::path folder = folder_of(state_.steps);
  if (ranks_.is_first() && state_.files.empty()) {
    fs::remove_all(folder);
    fs::create_directory(folder);
  }
  return folder;
}

void Journal::watch(CheckpointWriter& writer, std::function<void()> flush) {
  if (!state_.files.empty()) writer.resume_from(state_.files);
  writer_ = &writer;
  flush_ = std::move(flush);
}

void Journal::end_step(const Json& outcome) {
  state_.finished_files = std::exchange(writer_, nullptr)->written_ranges();
  state_.files.clear();
  state_.measures.clear();
  state_.outcome = outcome;
  state_.chunks = passed_ = 0;
  ++state_.steps;
  wait_for_write();
  const Clock::time_point start = Clock::now();
  wait_for_commit();
  commit({});
  wait_for_commit();
  spent_ += Clock::now() - start;
  if (ranks_.is_first()) fs::remove_all(folder_of(state_.steps - 2));
}

void Journal::for_each(int64_t count, const std::function<void(int64_t)>& work,
                       const Cache* cache) {
  const int64_t first = std::exchange(passed_, passed_ + count);
  const int64_t done = state_.chunks - first;
  const auto needs_cache_after = [&](int64_t chunks) {
    return cache != nullptr && chunks > 0 && chunks < count + (cache->outlives_last_chunk ? 1 : 0);
  };
  // Replaying a chunk may need all the ranks.
  if (needs_cache_after(done) && ranks_.total(cache->restore(*saved_, done) ? 0 : 1) > 0) {
    const JobState finished = state_;
    for (int64_t chunk = 0; chunk < done; ++chunk) cache->replay(chunk);
    state_ = finished;
  }
  if (done <= count) saved_.reset();
  for (int64_t chunk = std::max<int64_t>(done, 0); chunk < count; ++chunk) {
    work(chunk);
    state_.chunks = first + chunk + 1;
    maybe_commit(needs_cache_after(chunk + 1) ? cache : nullptr);
  }
  wait_for_write();
}

void Journal::maybe_commit(const Cache* cache) {
  if (folder_.empty()) return;
  wait_for_write();
  const Clock::time_point now = Clock::now();
  NamedTensors tensors = cache != nullptr && saves_cache_ ? cache->list() : NamedTensors();
  Clock::duration allowance = (now - started_) / kTimeParts + kHeadStart - spent_;
  for (const auto& [name, x] : tensors) allowance -= x.storage_bytes() * kTimeForByte;
  const bool free = allowance > 0s && (!syncing_.valid() ||
                                       syncing_.wait_for(allowance) == std::future_status::ready);
  if (free && syncing_.valid()) syncing_.get();
  spent_ += Clock::now() - now;
  if (ranks_.total(free ? 0 : 1) > 0) return;
  const Clock::time_point agreed = Clock::now();
  commit(std::move(tensors));
  spent_ += Clock::now() - agreed;
}

void Journal::wait_for_write() {
  if (writing_.valid()) spent_ += std::exchange(writing_, {}).get();
}

// Every rank's previous commit must have finished.
void Journal::commit(NamedTensors cached) {
  state_.share_done = log_.share_done();
  state_.warnings = log_.warnings();
  std::vector<fs::path> unsynced;
  if (writer_ != nullptr) {
    flush_();
    state_.files = writer_->written_ranges();
    for (const auto& file : state_.files) unsynced.push_back(folder_of(state_.steps) / file.first);
  }
  const fs::path step = folder_of(state_.steps - (writer_ != nullptr ? 0 : 1));
  const fs::path partial = folder_ / fmt::format("{}{}", kPartialPrefix, ranks_.own());
  unsynced.push_back(partial);
  // Tensors that were spilled to disk are read through the backend, which takes calls from one
  // thread only.
  const bool overlaps = !cached.empty() && std::ranges::all_of(cached, [](const auto& entry) {
    return entry.second.on_host();
  });
  auto write = [this, partial, stale = state_path(serial_ - 1), state = state_,
                cached = std::move(cached)]() mutable {
    const Clock::time_point start = Clock::now();
    fs::remove(partial);
    fs::remove(stale);
    write_job_state(partial, state, std::exchange(cached, {}),
                    [this](const Tensor& x) { return backend_.upload(x).host(); });
    return Clock::now() - start;
  };
  if (overlaps) {
    writing_ = std::async(std::launch::async, std::move(write));
  } else {
    write();
  }
  syncing_ =
      std::async(std::launch::async, [=, written = writing_, landed = state_path(++serial_)] {
        if (written.valid()) written.get();
        for (const fs::path& path : unsynced) File::open(path).sync();
        if (fs::exists(step)) File::open_folder(step).sync();
        fs::rename(partial, landed);
        File::open_folder(landed.parent_path()).sync();
      });
}

void Journal::wait_for_commit() {
  if (syncing_.valid()) syncing_.get();
  ranks_.wait();
}

void Journal::abandon(Error::Kind cause) {
  if (syncing_.valid()) syncing_.wait();
  writing_ = {};
  writer_ = nullptr;
  const fs::path folder = std::exchange(folder_, {});
  if (!ranks_.is_first()) return;
  try {
    const bool negligible =
        cause == Error::Kind::kInput && !resumed_ && Clock::now() - started_ < kWorthKeeping;
    if (negligible || entries_of(folder, kStatePrefix).empty()) return clear(folder);
    for (const fs::path& path : entries_of(folder, kPartialPrefix)) fs::remove(path);
    if (cause != Error::Kind::kQuality)  // A quality error says itself what is kept.
      log_.note("The finished work is kept, and the same command resumes from there.");
  } catch (const std::exception&) {
    return;  // The first failure is the one to report.
  }
}

SavedSamples Journal::saved_samples() {
  return {state_.sampled_rows, [this](const Tensor& tokens) {
            state_.sampled_rows = tokens;
            maybe_commit();
          }};
}

}  // namespace burnish
