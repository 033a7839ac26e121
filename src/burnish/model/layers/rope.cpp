#include "model/layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/threads.h"

namespace burnish {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

using Frequencies = std::vector<float>;

// Each step is rounded to float as in transformers, because large positions magnify the last bit.
Frequencies unscaled(double theta, int64_t width) {
  Frequencies result(width / 2);
  for (size_t i = 0; i < result.size(); ++i) {
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(width);
    result[i] = 1 / static_cast<float>(std::pow(theta, double{exponent}));
  }
  return result;
}

// Divides each frequency by `factor` to the degree `share(pair, frequency)`, clamped to [0, 1].
template <typename Share>
Frequencies interpolated(Frequencies frequencies, double factor, Share share) {
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double part = std::clamp<double>(share(static_cast<double>(i), frequencies[i]), 0, 1);
    frequencies[i] = static_cast<float>(frequencies[i] * (1 - part + part / factor));
  }
  return frequencies;
}

// Pairs that rotate many times within the original context keep their frequency, and slower pairs
// are interpolated.
Frequencies llama3(const Json& settings, const Frequencies& base, double original) {
  const double low = settings["low_freq_factor"].positive_number();
  const double high = settings["high_freq_factor"].positive_number();
  if (high < low) settings["high_freq_factor"].reject("at least low_freq_factor");
  return interpolated(
      base, settings["factor"].positive_number(), [&](double /*pair*/, double frequency) {
        const double rotations = original * frequency / kTwoPi;
        return rotations < low ? 1 : (rotations >= high ? 0 : (high - rotations) / (high - low));
      });
}

// YaRN interpolates as Llama 3 does, but along a ramp that is linear in the pair's index (arXiv
// 2309.00071).
Frequencies yarn(const Json& settings, const Frequencies& base, double theta, double original,
                 double factor) {
  const auto pairs = static_cast<double>(base.size());
  const auto pair_with_rotations = [&](const Json& rotations) {
    return pairs * std::log(original / (rotations.positive_number() * kTwoPi)) / std::log(theta);
  };
  double first = pair_with_rotations(settings["beta_fast"].or_else(32));
  double last = pair_with_rotations(settings["beta_slow"].or_else(1));
  if (settings["truncate"].or_else(true).boolean()) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double span = last == first ? 0.001 : last - first;
  return interpolated(base, factor, [&](double pair, double) { return (pair - first) / span; });
}

double yarn_amplitude(const Json& settings, double factor) {
  const auto gain = [&](double slope) { return 1 + 0.1 * slope * std::log(std::max(factor, 1.0)); };
  const double top = settings["mscale"].or_else(0).number();
  const double bottom = settings["mscale_all_dim"].or_else(0).number();
  return top != 0 && bottom != 0 ? gain(top) / gain(bottom) : gain(1);
}

Frequencies divided(Frequencies frequencies, const Json& factors) {
  const std::vector<Json> items = factors.items();
  if (items.size() != frequencies.size()) {
    factors.reject(fmt::format("{} numbers, half the head size", frequencies.size()));
  }
  for (size_t i = 0; i < items.size(); ++i) {
    frequencies[i] /= static_cast<float>(items[i].positive_number());
  }
  return frequencies;
}

Json settings_of(const Json& config) {
  return config["rope_scaling"].is_empty() ? config["rope_parameters"] : config["rope_scaling"];
}

}  // namespace

Json Rope::setting(const Json& config, const char* key) {
  return settings_of(config)[key].or_else(config[key]);
}

Rope::Rope(const Json& config, int64_t width, int64_t context, double default_theta)
    : width_(width), max_length_(context) {
  const Json settings = settings_of(config);
  const double theta = setting(config, "rope_theta").or_else(default_theta).positive_number();
  const auto length = static_cast<double>(context);
  const char* const original_key = "original_max_position_embeddings";
  const double original =
      config[original_key].or_else(settings[original_key]).or_else(context).positive_number();
  const Json type = settings["rope_type"].or_else(settings["type"]).or_else("default");
  const std::string name = type.string();

  const bool needs_factor = name == "linear" || name == "dynamic";
  const double factor =
      (needs_factor ? settings["factor"] : settings["factor"].or_else(length / original))
          .positive_number();
  const auto stretch = [&](double base_length) {
    max_length_ = static_cast<int64_t>(std::clamp<double>(base_length * factor, length, INT32_MAX));
  };
  const auto set_amplitude = [&](double fallback) {
    amplitude_ = static_cast<float>(settings["attention_factor"].or_else(fallback).number());
  };

  Frequencies fixed = unscaled(theta, width);
  if (name == "linear") {
    fixed = interpolated(fixed, factor, [](double, double) { return 1; });
    stretch(length);
  } else if (name == "llama3") {
    fixed = llama3(settings, fixed, original);
  } else if (name == "yarn") {
    fixed = yarn(settings, fixed, theta, original, factor);
    set_amplitude(yarn_amplitude(settings, factor));
    stretch(original);
  } else if (name == "dynamic") {
    frequencies_ = [=](int64_t tokens) {
      const double excess = std::max(static_cast<double>(tokens) / length, 1.0) - 1;
      const auto size = static_cast<double>(width);
      return unscaled(theta * std::pow(1 + factor * excess, size / (size - 2)), width);
    };
    stretch(length);
  } else if (name == "longrope" || name == "su") {
    frequencies_ = [original, near = divided(fixed, settings["short_factor"]),
                    far = divided(fixed, settings["long_factor"])](int64_t tokens) {
      return static_cast<double>(tokens) > original ? far : near;
    };
    set_amplitude(factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original)));
  } else if (name == "proportional") {
    // The whole head has frequencies, and those of the slowest pairs are set to zero.
    const double share = settings["partial_rotary_factor"].or_else(1).number(0, 1);
    fixed = interpolated(fixed, settings["factor"].or_else(1).positive_number(),
                         [](double, double) { return 1; });
    std::fill(fixed.begin() + static_cast<int64_t>(share * static_cast<double>(width) / 2),
              fixed.end(), 0.0F);
  } else if (name != "default" && name != "mrope") {
    type.reject("default, linear, dynamic, llama3, yarn or longrope");
  }
  if (!frequencies_) frequencies_ = [fixed](int64_t /*tokens*/) { return fixed; };
}

Rope Rope::axial(int64_t width, double theta) {
  Rope rope(Json(), width, 1);
  const Frequencies half = unscaled(theta, width / 2);
  Frequencies both;
  for (const int axis : {1, 2}) {
    both.insert(both.end(), half.begin(), half.end());
    rope.axes_.resize(both.size(), axis);
  }
  rope.frequencies_ = [both](int64_t /*tokens*/) { return both; };
  return rope;
}

void Rope::enable_mrope(const Json& sections, bool interleaved) {
  const int64_t pairs = width_ / 2;
  const std::vector<int64_t> sizes = sections.integers(0, 1 << 14);
  if (sizes.size() != 3 || (!interleaved && sizes[0] + sizes[1] + sizes[2] != pairs))
    sections.reject(fmt::format("three numbers that add up to {}, half the head size", pairs));
  axes_.clear();
  for (int pair = 0; interleaved && pair < pairs; ++pair)
    axes_.push_back(pair / 3 < sizes[pair % 3] ? pair % 3 : 0);
  for (int axis = 0; !interleaved && axis < 3; ++axis) axes_.insert(axes_.end(), sizes[axis], axis);
}

void Rope::tabulate(std::span<const Position> positions, int64_t length,
                    const Tensor& rotation) const {
  const Frequencies frequencies = frequencies_(length);
  parallel_for(rotation.rows(), 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      auto* row = rotation.row<float>(i);
      for (size_t pair = 0; pair < frequencies.size(); ++pair) {
        const float angle =
            static_cast<float>(positions[i][axes_.empty() ? 0 : axes_[pair]]) * frequencies[pair];
        row[pair] = amplitude_ * std::cos(angle);
        row[frequencies.size() + pair] = amplitude_ * std::sin(angle);
      }
    }
  });
}

}  // namespace burnish
