#include <fmt/ranges.h>

#include <array>
#include <sstream>

#include "commands.h"
#include "commands/result_json.h"
#include "runtimes/inference_runtime.h"

namespace burnish::cli {
namespace {

constexpr size_t kWidth = 100;
constexpr size_t kExamples = 3;

const char* name_of(Severity severity) {
  return std::array{"note", "warning", "fault"}[static_cast<size_t>(severity)];
}

// Returns null if the checkpoint has no fault, but vLLM is not known to load it.
Json vllm_loads(const CheckReport& report) {
  return report.sound() && report.runtimes[kVllm].status == "unknown" ? Json()
                                                                      : Json(report.sound());
}

ExitStatus status_of(const CheckReport& report) {
  if (report.sound()) return kDone;
  const bool faulty = std::ranges::any_of(report.findings, [](const Finding& finding) {
    return finding.severity == Severity::kFault && finding.code != "unsupported";
  });
  return faulty ? kFound : kUnsupported;
}

Json::Members members_of(const CheckReport& report) {
  std::vector<Json> findings;
  for (const Finding& finding : report.findings) {
    findings.push_back(Json::object({{"code", finding.code},
                                     {"severity", name_of(finding.severity)},
                                     {"message", Json::text(finding.message)},
                                     {"subjects", Json::texts(finding.subjects)},
                                     {"repair", text_or_null(finding.repair)},
                                     {"cost", text_or_null(finding.cost)}}));
  }
  Json vllm;
  if (const std::optional<VllmSupport>& support = report.vllm) {
    vllm =
        Json::object({{"release", support->release},
                      {"date", support->date},
                      {"gpu", text_or_null(support->gpu)},
                      {"tensor_parallel", support->tensor_parallel},
                      {"loads", vllm_loads(report)},
                      {"kernels", json_of(support->kernels)},
                      {"tensor_parallel_sizes", Json::array_of(support->tensor_parallel_sizes)}});
  }
  const bool unknown = status_of(report) == kUnsupported;
  return {{"sound", unknown ? Json() : Json(report.sound())},
          {"findings", Json::array(findings)},
          {"bytes", report.bytes},
          {"encodings", json_of(report.encodings)},
          {"runtimes", json_of(report.runtimes)},
          {"vllm", vllm}};
}

void print_indented(Terminal& terminal, const std::string& text) {
  std::istringstream words(printable(text));
  std::string line = " ";
  for (std::string word; words >> word; line += " " + word) {
    if (line.size() > 1 && line.size() + word.size() >= kWidth)
      terminal.print(std::exchange(line, " ") + "\n");
  }
  terminal.print(line + "\n");
}

void print_finding(Terminal& terminal, const Finding& finding) {
  const std::vector<std::string>& subjects = finding.subjects;
  const char* label = finding.code == "unsupported" ? "not read" : name_of(finding.severity);
  terminal.print(
      fmt::format("{} [{}]{}\n", label, finding.code,
                  subjects.size() > 1 ? ", " + count_of(std::ssize(subjects), "time") : ""));
  print_indented(terminal, finding.message);
  if (subjects.size() > 1) {
    const std::vector<std::string> others(subjects.begin() + 1, subjects.end());
    print_indented(terminal, "Also: " + list_of(others, terminal.verbose ? SIZE_MAX : kExamples));
  }
  if (!finding.repair.empty())
    print_indented(terminal, fmt::format("Repair: {}. Cost: {}.", finding.repair, finding.cost));
  terminal.print("\n");
}

std::string verdict_of(const CheckReport& report) {
  if (status_of(report) == kUnsupported) return "unknown: unsupported by this version";
  std::vector<std::string> counts;
  for (const Severity severity : {Severity::kFault, Severity::kWarning, Severity::kNote}) {
    const int64_t count = std::ranges::count(report.findings, severity, &Finding::severity);
    if (count > 0) counts.push_back(count_of(count, name_of(severity)));
  }
  return fmt::format("{}{}{}", report.sound() ? "sound" : "NOT SOUND", counts.empty() ? "" : ": ",
                     list_of(counts));
}

void print_runtimes(Terminal& terminal, const CheckReport& report) {
  terminal.print_runtimes(std::span(report.runtimes).subspan(report.vllm ? kTransformers : kVllm));
  if (!report.vllm) return;
  const VllmSupport& support = *report.vllm;
  const std::string where = support.gpu.empty() ? "" : " on " + support.gpu;
  terminal.print_runtimes(
      std::span(report.runtimes).first(1),
      fmt::format("{} with --tensor-parallel-size {}", where, support.tensor_parallel));
  for (const auto& [kernel, count] : support.kernels)
    terminal.print_row("", fmt::format("{} with the {} kernel", count_of(count, "layer"), kernel));
  if (!support.tensor_parallel_sizes.empty()) {
    terminal.print_row("", fmt::format("the supported tensor-parallel sizes are {}",
                                       fmt::join(support.tensor_parallel_sizes, ", ")));
  }
}

void print_result(Terminal& terminal, const CheckOptions& options, const CheckResult& result) {
  for (const Finding& finding : result.findings) print_finding(terminal, finding);
  if (result.repaired && !result.repaired->sound()) {
    terminal.print("These faults remain in the repaired copy:\n\n");
    for (const Finding& finding : result.repaired->findings) {
      if (finding.severity == Severity::kFault) print_finding(terminal, finding);
    }
  }
  const bool is_unsupported =
      std::ranges::count(result.findings, "unsupported", &Finding::code) > 0;
  terminal.print_row("Checked", printable(options.model) + (result.bytes > 0 && !is_unsupported
                                                                ? ", " + byte_size(result.bytes)
                                                                : ", but not its tensors"));
  terminal.print_encodings("Quantized", result.encodings);
  terminal.print_row("Result", verdict_of(result));
  if (result.repaired) {
    terminal.print_row("Wrote", options.output + ", " + byte_size(result.repaired->bytes));
    terminal.print_row("Repaired copy", verdict_of(*result.repaired));
  }
  print_runtimes(terminal, result.repaired ? *result.repaired : result);
  terminal.print_usage();
}

}  // namespace

void run_command(Terminal& terminal, const CheckOptions& options) {
  const CheckResult result = check(options, terminal.runtime());
  terminal.status = status_of(result.repaired ? *result.repaired : result);
  if (!terminal.json) return print_result(terminal, options, result);
  Json::Members members = members_of(result);
  members.emplace_back("repaired",
                       result.repaired ? Json::object(members_of(*result.repaired)) : Json());
  members.emplace_back("warnings", Json::texts(result.warnings));
  terminal.print_json(members);
}

}  // namespace burnish::cli
