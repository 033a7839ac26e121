#include <fmt/format.h>

#include <cctype>

#include "base/text.h"
#include "pipeline/report/report.h"

namespace burnish {
namespace {

int64_t count_in(const Json& value) { return value.or_else(0).integer(0, INT64_MAX); }

// Escapes `text` for CommonMark, where a backslash makes any punctuation literal.
std::string markdown_text(const std::string& text) {
  constexpr std::string_view kActive = R"(\`*_[]<>&|#~$!@:)";
  std::string result;
  for (const char letter : text) {
    if (kActive.find(letter) != std::string_view::npos) result += '\\';
    result += std::iscntrl(static_cast<unsigned char>(letter)) != 0 ? ' ' : letter;
  }
  return result;
}

// Like `markdown_text`, but keeps code spans, whose characters are literal already.
std::string markdown_with_code(const std::string& text) {
  const size_t start = text.find('`');
  const size_t end = start == std::string::npos ? start : text.find_first_of("`\r\n", start + 1);
  if (end == std::string::npos || text[end] != '`' || end == start + 1) return markdown_text(text);
  return markdown_text(text.substr(0, start)) + text.substr(start, end + 1 - start) +
         markdown_with_code(text.substr(end + 1));
}

std::string indented_code(const std::string& text) {
  std::string result = "    ";
  for (const char letter : text)
    result += letter == '\n' || letter == '\r' ? "\n    " : std::string(1, letter);
  return result;
}

}  // namespace

std::string status_in_words(const std::string& status) {
  return status == "unknown" ? status : status + " it";
}

std::string report_title(const Json& report) {
  const std::string job = report["job"].string();
  std::string what = job == "train" ? "trained" : (job == "check" ? "repaired" : "converted");
  if (job == "compress") {
    const std::string scheme = report["scheme"].string();
    what = (scheme == "dense" ? "" : scheme + " ") + "by " + report["method"].string();
  }
  return report["model"].string() + ", " + what;
}

std::vector<std::pair<std::string, std::string>> report_summary(const Json& report) {
  int64_t before = 0;
  int64_t after = 0;
  for (const Json& part : report["bytes"].items()) {
    before += count_in(part["before"]);
    after += count_in(part["after"]);
  }
  std::vector<std::pair<std::string, std::string>> rows = {
      {"Size", fmt::format("{} → {}", byte_size(before), byte_size(after))}};
  const auto add = [&](const Json& value, const char* label, double factor, const char* pattern) {
    if (!value.is_null() && value.number() > 0)
      rows.emplace_back(label, fmt::format(fmt::runtime(pattern), factor * value.number()));
  };
  add(report["bits_per_weight"], "Bits per quantized weight", 1, "{:.2f}");
  add(report["sparsity"], "Sparsity", 100, "{:.2f}%");
  add(report["weight_error"], "Weight error", 100, "{:.2f}%");
  if (const int64_t tokens = count_in(report["calibration_tokens"]); tokens > 0)
    rows.emplace_back("Calibrated on", count_of(tokens, "token"));
  if (const int64_t steps = count_in(report["steps"].or_else(report["training_steps"])); steps > 0)
    rows.emplace_back("Trained for", count_of(steps, "step"));
  if (const Json codes = report["repaired"]; !codes.is_null())
    rows.emplace_back("Repaired", list_of(codes.strings()));
  for (const Json& runtime : report["runtimes"].or_else(Json::array({})).items()) {
    rows.emplace_back(runtime["name"].string() + " " + runtime["release"].string(),
                      status_in_words(runtime["status"].string()));
  }
  add(report["similarity"]["embedding_cosine"], "Cosine with the source's embeddings", 1, "{:.5f}");
  add(report["similarity"]["score_error"], "Score error", 100, "{:.2f}%");
  add(report["similarity"]["label_agreement"], "Label agreement", 100, "{:.1f}%");
  const Json scores = report["evaluation"];
  if (scores.is_null()) return rows;
  rows.emplace_back("KL from the source", fmt::format("{:.4g}", scores["kl"].number()));
  add(scores["image_kl"], "KL in samples with images", 1, "{:.4g}");
  rows.emplace_back("Perplexity",
                    fmt::format("{:.5g} → {:.5g}", scores["reference_perplexity"].number(),
                                scores["perplexity"].number()));
  rows.emplace_back("Top-1 agreement",
                    fmt::format("{:.1f}%", 100 * scores["top1_agreement"].number()));
  rows.emplace_back("Measured on", count_of(count_in(scores["tokens"]), "held-out token"));
  return rows;
}

std::string report_verdict(const Json& report) {
  if (const Json rows = report["similarity"]["rows"]; !rows.is_null())
    return fmt::format("The model's results were compared with the source's on {}.",
                       count_of(count_in(rows), "held-out sample"));
  return report["evaluation"]["verdict_text"]
      .or_else("The model's quality was not measured.")
      .string();
}

std::string model_card(const Json& report) {
  std::string card = fmt::format(
      "# {}\n\nWritten by Burnish {}. The source's model card and licence still apply.\n\n| "
      "Measure | Value |\n|---|---|\n",
      markdown_text(report_title(report)), report["burnish_version"].string());
  for (const auto& [label, value] : report_summary(report))
    card += fmt::format("| {} | {} |\n", label, value);
  card += "\n" + report_verdict(report) + "\n";
  for (const Json& runtime : report["runtimes"].or_else(Json::array({})).items()) {
    if (!runtime["reason"].is_null())
      card += "\n" + markdown_with_code(runtime["reason"].string()) + "\n";
  }
  if (const int64_t count = std::ssize(report["warnings"].items()); count > 0)
    card += fmt::format("\nThe run gave {}.\n", count_of(count, "warning"));
  return card + fmt::format("\n`burnish-report.html` has the details. To repeat the run:\n\n{}\n",
                            indented_code(report["command"].string()));
}

}  // namespace burnish
