#include "data/drawing.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace burnish {
namespace {

Samples concatenated(Samples samples) {
  Samples result(1);
  for (Sample& sample : samples)
    sample.images.empty() ? result[0].append(sample) : result.push_back(std::move(sample));
  return result;
}

Samples windows_of(Samples samples, int64_t length) {
  Samples windows;
  for (Sample& sample : samples) {
    if (!sample.images.empty()) {
      windows.push_back(std::move(sample));
      continue;
    }
    for (int64_t begin = 0; begin < std::ssize(sample); begin += length)
      windows.push_back(sample.part({begin, std::min(begin + length, std::ssize(sample))}));
  }
  return windows;
}

// Collects the samples that have been drawn so far.
class SampleCollector {
 public:
  SampleCollector(const SampleDemand& demand, bool splits) : demand_(demand), splits_(splits) {}

  void add(int64_t index, Sample sample) {
    const bool is_windowed = splits_ && sample.images.empty();
    windowed_tokens_ += is_windowed ? std::ssize(sample) : 0;
    whole_samples_ += is_windowed ? 0 : 1;
    tokens_ += is_windowed ? std::ssize(sample) : std::min(std::ssize(sample), demand_.length);
    samples_.emplace(index, std::move(sample));
  }

  /// Estimates how many more samples to draw, from the yield of the `drawn` so far.
  [[nodiscard]] int64_t shortfall(int64_t drawn) const {
    const int64_t samples = whole_samples_ + windowed_tokens_ / demand_.length;
    if (samples >= demand_.samples && tokens_ >= demand_.tokens) return 0;
    if (drawn == 0) return splits_ ? std::min<int64_t>(demand_.samples, 8) : demand_.samples;
    const auto share = [](int64_t have, int64_t wanted) {
      return wanted == 0 ? 1 : static_cast<double>(have) / static_cast<double>(wanted);
    };
    const double met =
        std::max(std::min(share(samples, demand_.samples), share(tokens_, demand_.tokens)), 0.125);
    return static_cast<int64_t>(static_cast<double>(drawn) * (1 / met - 1)) + 1;
  }

  /// Builds the result. `drawn` has the indices of all the samples, in the order they were drawn.
  DrawnSamples finish(const std::vector<int64_t>& drawn) {
    DrawnSamples result{.empty_samples = std::ssize(drawn) - std::ssize(samples_)};
    std::map<int64_t, int64_t> positions;
    for (auto& [index, sample] : samples_) {
      positions.emplace(index, positions.size());
      result.samples.push_back(std::move(sample));
    }
    if (!splits_) {
      for (const int64_t index : drawn) {
        if (positions.contains(index)) result.order.push_back(positions[index]);
      }
      return result;
    }
    if (demand_.concatenates) result.samples = concatenated(std::move(result.samples));
    result.samples = windows_of(std::move(result.samples), demand_.length);
    result.order.resize(result.samples.size());
    std::iota(result.order.begin(), result.order.end(), 0);
    if (demand_.seed) Random(*demand_.seed).shuffle(result.order);
    return result;
  }

 private:
  const SampleDemand& demand_;
  bool splits_;
  std::map<int64_t, Sample> samples_;
  int64_t whole_samples_ = 0;    // Samples that are not split into windows.
  int64_t windowed_tokens_ = 0;  // Tokens that go into windows.
  int64_t tokens_ = 0;
};

}  // namespace

IndexSampler::IndexSampler(std::optional<int64_t> count, std::optional<uint64_t> seed)
    : count_(count.value_or(INT64_MAX)) {
  if (count && seed) random_.emplace(*seed);
}

std::vector<int64_t> IndexSampler::draw(int64_t count) {
  const auto entry = [&](int64_t place) -> int64_t& {
    return moved_.try_emplace(place, place).first->second;
  };
  std::vector<int64_t> indices;
  for (; std::ssize(indices) < count && !is_exhausted(); ++drawn_) {
    if (random_) std::swap(entry(drawn_), entry(drawn_ + random_->below(count_ - drawn_)));
    indices.push_back(entry(drawn_));
    moved_.erase(drawn_);
  }
  return indices;
}

DrawnSamples draw_samples(SampleSource& source, const SampleDemand& demand,
                          const std::function<void(Sample& sample, int64_t index)>& prepare) {
  const bool splits = source.is_continuous() || demand.concatenates;
  IndexSampler sampler(source.count(), demand.seed);
  SampleCollector collector(demand, splits);
  std::vector<int64_t> drawn;
  bool ended = sampler.is_exhausted();
  for (int64_t count = 0; !ended && (count = collector.shortfall(std::ssize(drawn))) > 0;) {
    const std::vector<int64_t> indices = sampler.draw(count);
    std::vector<int64_t> ascending = indices;
    std::sort(ascending.begin(), ascending.end());
    Samples samples = source.take(ascending);
    for (size_t i = 0; i < samples.size(); ++i) {
      drawn.push_back(indices[i]);
      if (samples[i].empty()) continue;
      prepare(samples[i], ascending[i]);
      collector.add(ascending[i], std::move(samples[i]));
    }
    ended = sampler.is_exhausted() || samples.size() < indices.size();
  }
  DrawnSamples result = collector.finish(drawn);
  if (ended) {
    result.total = std::ssize(result.samples);
  } else if (!splits) {
    result.total = source.count();
  }
  return result;
}

}  // namespace burnish
