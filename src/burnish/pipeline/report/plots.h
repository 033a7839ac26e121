#pragma once

// Small charts as inline SVG and HTML, which the page's style sheet colours.

#include <string>
#include <string_view>
#include <vector>

namespace burnish::plots {

/// Escapes `text` for use in an HTML element or a quoted attribute.
std::string escaped(std::string_view text);

struct Series {
  std::string name;
  std::vector<std::pair<double, double>> points;  // In order of x.
};

/// Returns a line chart. The y axis starts at zero, and its labels end in `unit`. Several series
/// get a legend.
std::string lines(const std::vector<Series>& series, std::string_view x_label,
                  std::string_view unit);

struct Bin {
  std::string end;  // The label of its right edge, if any.
  double count = 0;
};
std::string histogram(const std::vector<Bin>& bins, std::string_view x_label);

struct Bar {
  std::string name;
  std::vector<double> parts;
  std::string total;
};
/// Returns horizontal stacked bars that share one scale. Part i has the colour of `swatch(i)`.
std::string bars(const std::vector<Bar>& all);
std::string swatch(size_t index);

}  // namespace burnish::plots
