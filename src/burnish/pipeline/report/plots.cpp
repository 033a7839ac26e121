#include "pipeline/report/plots.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace burnish::plots {
namespace {

constexpr size_t kColours = 10;
constexpr double kLeft = 52;
constexpr double kRight = 748;
constexpr double kTop = 10;
constexpr double kBottom = 200;

// Returns a tick spacing of 1, 2 or 5 times a power of ten, so that about `count` ticks cover
// `span`.
double step_for(double span, double count) {
  if (!(span > 0)) return 1;
  const double power = std::pow(10, std::floor(std::log10(span / count)));
  for (const double multiple : {1, 2, 5}) {
    if (multiple * power * count >= span) return multiple * power;
  }
  return 10 * power;
}

// A plot's area, with its horizontal grid lines.
class Frame {
 public:
  Frame(double highest, std::string_view x_label, std::string_view unit) {
    const double step = step_for(highest, 5);
    const int rules = std::max(static_cast<int>(std::ceil(highest / step)), 1);
    top_ = step * rules;
    text = fmt::format(R"(<svg viewBox="0 0 760 244" role="img" aria-label="A plot by {}">)",
                       escaped(x_label));
    for (int i = 0; i <= rules; ++i) {
      text += fmt::format(R"(<path class="rule" d="M{0} {1:.1f}H{2}"/>)"
                          R"(<text x="{3}" y="{4:.1f}" text-anchor="end">{5:.6g}{6}</text>)",
                          kLeft, y(i * step), kRight, kLeft - 8, y(i * step) + 4, i * step, unit);
    }
    label((kLeft + kRight) / 2, x_label, 38);
  }

  [[nodiscard]] double y(double value) const { return kBottom - (kBottom - kTop) * value / top_; }

  void label(double x, std::string_view words, double drop = 18) {
    text += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x,
                        kBottom + drop, escaped(words));
  }

  std::string text;

 private:
  double top_;
};

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool active = std::string_view(R"(<>&"')").find(letter) != std::string_view::npos;
    result += active ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return result;
}

std::string swatch(size_t index) { return fmt::format(R"(<i class="c{}"></i>)", index % kColours); }

std::string lines(const std::vector<Series>& series, std::string_view x_label,
                  std::string_view unit) {
  constexpr size_t kMostDots = 130;
  double first = HUGE_VAL;
  double last = 0;
  double highest = 0;
  for (const Series& each : series) {
    for (const auto& [x, y] : each.points) {
      first = std::min(first, x);
      last = std::max(last, x);
      highest = std::max(highest, y);
    }
  }
  const auto x_position = [&](double x) {
    return kLeft + 12 + (kRight - kLeft - 24) * (last > first ? (x - first) / (last - first) : 0.5);
  };
  Frame frame(highest, x_label, unit);
  const double step = std::max(step_for(last - first, 10), 1.0);
  for (auto i = static_cast<int64_t>(std::ceil(first / step));
       static_cast<double>(i) * step <= last; ++i) {
    const double x = static_cast<double>(i) * step;
    frame.label(x_position(x), fmt::format("{:.0f}", x));
  }
  std::string legend;
  for (size_t i = 0; i < series.size(); ++i) {
    const auto& [name, points] = series[i];
    std::string path;
    std::string dots;
    for (const auto& [x, y] : points) {
      path += fmt::format("{:.1f},{:.1f} ", x_position(x), frame.y(y));
      if (points.size() > kMostDots) continue;
      dots += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>{}, {} {:.0f}: {:.3g}{}</title></circle>)",
          x_position(x), frame.y(y), escaped(name), escaped(x_label), x, y, unit);
    }
    frame.text +=
        fmt::format(R"(<g class="c{}"><polyline points="{}"/>{}</g>)", i % kColours, path, dots);
    legend += fmt::format("<span>{}{}</span>", swatch(i), escaped(name));
  }
  return frame.text + "</svg>" +
         (series.size() > 1 ? R"(<p class="legend">)" + legend + "</p>" : "");
}

std::string histogram(const std::vector<Bin>& bins, std::string_view x_label) {
  double total = 0;
  double most = 0;
  for (const Bin& bin : bins) {
    total += bin.count;
    most = std::max(most, bin.count);
  }
  const double percent = total > 0 ? 100 / total : 0;
  Frame frame(most * percent, x_label, "%");
  const double width = (kRight - kLeft) / static_cast<double>(bins.size());
  double left = kLeft;
  for (const auto& [end, count] : bins) {
    const double top = frame.y(count * percent);
    frame.text += fmt::format(
        R"(<rect class="c0" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>{:.0f}</title></rect>)",
        left + 1, top, width - 2, kBottom - top, count);
    left += width;
    if (!end.empty()) frame.label(left, end);
  }
  return frame.text + "</svg>";
}

std::string bars(const std::vector<Bar>& all) {
  double longest = 0;
  for (const Bar& bar : all)
    longest = std::max(longest, std::reduce(bar.parts.begin(), bar.parts.end()));
  std::string text = R"(<div class="bars">)";
  for (const auto& [name, parts, total] : all) {
    text += fmt::format("<span>{}</span><div>", escaped(name));
    for (size_t i = 0; i < parts.size(); ++i)
      text += fmt::format(R"(<b class="c{}" style="width:{:.3f}%"></b>)", i % kColours,
                          longest > 0 ? 100 * std::max(parts[i], 0.0) / longest : 0);
    text += fmt::format("</div><span>{}</span>", escaped(total));
  }
  return text + "</div>";
}

}  // namespace burnish::plots
