// libFuzzer's entry points. It leaves alone the flags that start with two dashes, which are ours:
//
//   --reader=NAME  chooses the target.
//   --strict       makes a refusal a failure too, to show that seeds reach the end of their reader.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <span>

#include "base/error.h"
#include "readers.h"

namespace burnish::fuzz {
namespace {

#ifdef BURNISH_FUZZ_WITHOUT_COVERAGE
// libFuzzer only ever mutates inputs that have raised some counter, and this build has no others.
// So each input that is accepted raises one of these, and every seed gets its turn.
[[gnu::used, gnu::section("__libfuzzer_extra_counters")]] std::array<uint8_t, 4096> counters;

void keep(const std::string& input) {
  counters[std::hash<std::string>()(input) % counters.size()] = 1;
}
#else
void keep(const std::string& /*input*/) {}
#endif

class Run {
 public:
  explicit Run(std::span<char*> flags)
      : reader_(find_reader(value_of(flags, "--reader=").value_or(""))),
        strict_(value_of(flags, "--strict").has_value()) {}

  // Any other exception, a failed assertion among them, ends the process and so is reported.
  void read(const std::string& input) const {
    try {
      reader_.read(input, folder_.path());
      keep(input);
    } catch (const Error& error) {
      // libFuzzer always starts with an empty input.
      if ((strict_ && !input.empty()) || error.kind() != Error::Kind::kInput) throw;
    }
  }

 private:
  static std::optional<std::string_view> value_of(std::span<char*> flags, std::string_view name) {
    for (const std::string_view flag : flags) {
      if (flag.starts_with(name)) return flag.substr(name.size());
    }
    return std::nullopt;
  }

  const Reader& reader_;
  bool strict_;
  TemporaryFolder folder_;
};

// Its first call makes it.
const Run& the_run(std::span<char*> flags = {}) {
  static const Run kRun(flags);
  return kRun;
}

}  // namespace
}  // namespace burnish::fuzz

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's.
extern "C" int LLVMFuzzerInitialize(int* count, char*** flags) {
  try {
    burnish::fuzz::the_run({*flags, static_cast<size_t>(*count)});
  } catch (const burnish::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    std::exit(2);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  burnish::fuzz::the_run().read({data, data + size});
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
