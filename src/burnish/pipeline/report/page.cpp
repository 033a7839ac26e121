#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "pipeline/report/plots.h"
#include "pipeline/report/report.h"

namespace burnish {
namespace {

using plots::escaped;

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --faint: #8882; --muted: #6b6b6b }
@media (prefers-color-scheme: dark) { :root { --muted: #a5a5a5 } }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 800px; margin: 32px auto; padding: 0 16px;
  overflow-wrap: anywhere }
h1 { font-size: 24px; line-height: 1.25; margin-bottom: 4px }
h2 { font-size: 18px; margin: 36px 0 4px }
p, dt, th { color: var(--muted); margin: 4px 0 10px; font-weight: normal }
dl { display: grid; grid-template-columns: repeat(auto-fill, minmax(230px, 1fr)); gap: 8px }
dl div, pre { background: var(--faint); border-radius: 6px; padding: 8px 12px }
dt, dd { margin: 0 } dd { font-size: 18px; font-weight: 600 }
pre { white-space: pre-wrap } li { margin: 4px 0 }
table { border-collapse: collapse; width: 100%; margin-top: 10px }
th, td { text-align: left; padding: 3px 12px 3px 0; border-bottom: 1px solid var(--faint) }
th:not(:first-child), td:not(:first-child) { text-align: right }
td:last-child { white-space: nowrap }
svg { width: 100% } text { font-size: 12px; fill: var(--muted) } .rule { stroke: #8884 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5 } circle, rect { fill: currentColor }
i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; background: currentColor }
.legend span { display: inline-block; margin-right: 16px }
.bars { display: grid; grid-template-columns: 60px 1fr 80px; gap: 6px 10px; margin: 10px 0 }
.bars div { display: flex } .bars b { background: currentColor }
.c0 { color: #3b7dd8 } .c1 { color: #e8833a } .c2 { color: #3fa46a } .c3 { color: #d6514f }
.c4 { color: #9468c8 } .c5 { color: #8c8c8c } .c6 { color: #d866b0 } .c7 { color: #2bb0c2 }
.c8 { color: #b5ab2e } .c9 { color: #9c6b4a }
</style>
)";

std::string section(std::string_view title, std::string_view caption, const std::string& body) {
  return fmt::format("<h2>{}</h2>\n<p>{}</p>\n{}\n", title, caption, body);
}

// The cells are HTML.
std::string table_row(const std::vector<std::string>& cells, std::string_view tag = "td") {
  std::string text;
  for (const std::string& cell : cells) text += fmt::format("<{0}>{1}</{0}>", tag, cell);
  return "<tr>" + text + "</tr>\n";
}

std::vector<Json> items_of(const Json& list) { return list.or_else(Json::array({})).items(); }

std::string left_out(const Json& report) {
  const std::vector<std::string> files = report["files_left_out"].strings();
  if (files.empty()) return "";
  return fmt::format("<p>These files hold weights in another format, and were not copied: {}.</p>",
                     escaped(list_of(files, SIZE_MAX)));
}

std::string warnings(const Json& report) {
  std::string list;
  for (const std::string& warning : report["warnings"].strings())
    list += "<li>" + escaped(warning) + "</li>\n";
  const int64_t count = std::ssize(report["warnings"].items());
  return section("Warnings and fallbacks", count > 0 ? count_of(count, "warning") + "." : "None.",
                 (count > 0 ? "<ul>" + list + "</ul>" : "") + left_out(report));
}

std::string quality(const Json& scores) {
  if (scores.is_null())
    return section("Quality",
                   "Not measured. Run <code>burnish eval --reference</code> to measure it.", "");
  const auto bar = [&](const char* name, const char* key) {
    return plots::Bar{name, {scores[key].number()}, fmt::format("{:.5g}", scores[key].number())};
  };
  std::vector<plots::Bin> bins;
  for (const Json& bin : scores["kl_histogram"].items()) {
    const bool labelled = bins.size() % 2 == 0 && !bin["below"].is_null();
    bins.push_back(
        {labelled ? fmt::format("{:g}", bin["below"].number()) : "", bin["tokens"].number()});
  }
  plots::Series errors{"error"};
  for (const Json& error : scores["block_errors"].items())
    errors.points.emplace_back(errors.points.size(), 100 * error.number());
  return section(
             "Perplexity", "Measured with the written files, on held-out samples. Lower is better.",
             plots::bars({bar("Source", "reference_perplexity"), bar("Output", "perplexity")})) +
         section("KL divergence",
                 "The distribution of the per-token KL divergence from the source model.",
                 plots::histogram(bins, "nats")) +
         (errors.points.empty()
              ? ""
              : section("Error by block",
                        "The relative error of the hidden states after each block, compared with "
                        "the source model's. A jump suggests which block loses the most accuracy.",
                        plots::lines({errors}, "block", "%")));
}

// A module name, split into parts. "model.layers.3.mlp.experts.7.up_proj" has the stem
// "model.layers", the block 3 and the kind "mlp.experts.*.up_proj".
struct ModuleName {
  explicit ModuleName(const std::string& name) {
    for (size_t start = 0; start <= name.size();) {
      const std::string part = name.substr(start, name.find('.', start) - start);
      start += part.size() + 1;
      int32_t number = 0;
      const char* end = part.data() + part.size();
      const auto parsed = std::from_chars(part.data(), end, number);
      const bool counts = parsed.ec == std::errc() && parsed.ptr == end && number >= 0;
      if (counts && block < 0) {
        block = number;
        continue;
      }
      std::string& text = block < 0 ? stem : kind;
      text += (text.empty() ? "" : ".") + (counts ? "*" : part);
    }
  }

  std::string stem;
  int32_t block = -1;
  std::string kind;
};

std::string layer_errors(const Json& report, const std::string& key, std::string_view title) {
  constexpr size_t kListed = 8;
  std::vector<std::pair<double, Json>> layers;
  std::map<std::string, std::map<std::string, std::map<int32_t, double>>> worst;
  for (const Json& module : items_of(report["modules"])) {
    if (module[key].is_null() || !std::isfinite(module[key].number())) continue;
    const double error = layers.emplace_back(100 * module[key].number(), module).first;
    if (const ModuleName name(module["name"].string()); name.block >= 0) {
      double& known = worst[name.stem][name.kind][name.block];
      known = std::max(known, error);
    }
  }
  if (layers.empty()) return "";
  std::string body;
  for (const auto& [stem, kinds] : worst) {
    std::vector<plots::Series> series;
    for (const auto& [kind, errors] : kinds)
      series.push_back({kind, {errors.begin(), errors.end()}});
    body += plots::lines(series, stem, "%");
  }
  std::stable_sort(layers.begin(), layers.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  body += "<table>" + table_row({"Layers with the largest error", "Method", "Error"}, "th");
  for (size_t i = 0; i < std::min(layers.size(), kListed); ++i) {
    const auto& [error, module] = layers[i];
    body += table_row({escaped(module["name"].string()), escaped(module["method"].string()),
                       fmt::format("{:.2f}%", error)});
  }
  return section(title,
                 "The change in each layer's weights, relative to their norm. For experts, the "
                 "plot shows the worst one. A calibrated method accepts a higher weight error to "
                 "lower the error of the layer's outputs.",
                 body + "</table>");
}

std::string bytes(const Json& report) {
  std::array<plots::Bar, 2> sides = {{{"Source"}, {"Output"}}};
  std::array<int64_t, 2> totals{};
  std::string table = table_row({"Part", "Source", "Output"}, "th");
  for (const Json& part : report["bytes"].items()) {
    std::vector cells = {plots::swatch(sides[0].parts.size()) + escaped(part["part"].string())};
    for (size_t side = 0; side < sides.size(); ++side) {
      const int64_t count = part[side == 0 ? "before" : "after"].integer(0, INT64_MAX);
      sides[side].parts.push_back(static_cast<double>(count));
      sides[side].total = byte_size(totals[side] += count);
      cells.push_back(count > 0 ? byte_size(count) : "");
    }
    table += table_row(cells);
  }
  std::string stored;
  for (const auto& [encoding, count] : report["encodings"].or_else(Json::object({})).members()) {
    stored += fmt::format(" {} {} {}.", count_of(count.integer(0, INT64_MAX), "layer"),
                          report["job"].equals("convert") ? "previously stored as" : "as",
                          escaped(encoding));
  }
  return section("Size by part",
                 "The sizes are those of the tensors in the safetensors files." + stored,
                 plots::bars({sides[0], sides[1]}) + "<table>" + table + "</table>");
}

// For a long run, each point is the mean loss of several consecutive steps.
std::string losses(const Json& report) {
  constexpr size_t kMostPoints = 400;
  const std::vector<Json> all = items_of(report["losses"]);
  if (all.empty()) return "";
  const size_t steps_per_point = (all.size() + kMostPoints - 1) / kMostPoints;
  plots::Series series{"loss"};
  for (size_t first = 0; first < all.size(); first += steps_per_point) {
    const size_t end = std::min(first + steps_per_point, all.size());
    double sum = 0;
    for (size_t i = first; i < end; ++i) sum += all[i].number();
    series.points.emplace_back(end, sum / static_cast<double>(end - first));
  }
  return section("Training", "The training loss at each step.", plots::lines({series}, "step", ""));
}

std::string experts(const Json& report) {
  std::vector<plots::Series> series = {
      {"the least used expert"}, {"the median"}, {"the most used"}};
  std::map<int32_t, std::vector<int64_t>> by_block;
  for (const auto& [name, counts] : report["expert_tokens"].or_else(Json::object({})).members())
    by_block[ModuleName(name).block] = counts.integers(0, INT64_MAX);
  for (auto& [block, counts] : by_block) {
    std::sort(counts.begin(), counts.end());
    for (size_t i = 0; i < series.size(); ++i)
      series[i].points.emplace_back(block, counts[i * (counts.size() - 1) / 2]);
  }
  if (by_block.empty()) return "";
  return section("Experts", "The number of calibration tokens routed to the experts of each block.",
                 plots::lines(series, "block", ""));
}

}  // namespace

std::string report_page(const Json& report) {
  std::string figures;
  for (const auto& [label, value] : report_summary(report))
    figures += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>\n", escaped(label), escaped(value));
  return kHead +
         fmt::format(
             "<title>{0}</title></head><body>\n<h1>{0}</h1>\n"
             "<p>Written by Burnish {1}. <code>burnish-report.json</code> has every "
             "figure.</p>\n<p><strong>{3}</strong></p>\n<dl>{2}</dl>\n",
             escaped(report_title(report)), escaped(report["burnish_version"].string()), figures,
             escaped(report_verdict(report))) +
         warnings(report) + bytes(report) + quality(report["evaluation"]) + losses(report) +
         layer_errors(report, "pruning_error", "Pruning error by layer") +
         layer_errors(report, "weight_error", "Quantization error by layer") + experts(report) +
         section("To repeat the run",
                 "The command gives files by name only. Supply their paths, and a folder for OUT.",
                 "<pre>" + escaped(report["command"].string()) + "</pre>") +
         "</body></html>\n";
}

}  // namespace burnish
