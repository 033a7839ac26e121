#include "data/drawing.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/integers.h"

namespace burnish {
namespace {

Samples concatenated(Samples rows) {
  Samples result(1);
  for (Sample& row : rows)
    row.images.empty() ? result[0].append(row) : result.push_back(std::move(row));
  return result;
}

Samples windows_of(Samples rows, int64_t length) {
  Samples windows;
  for (Sample& row : rows) {
    if (!row.images.empty()) {
      windows.push_back(std::move(row));
      continue;
    }
    for (int64_t begin = 0; begin < std::ssize(row); begin += length)
      windows.push_back(row.part({begin, std::min(begin + length, std::ssize(row))}));
  }
  return windows;
}

// The rows so far.
class Hand {
 public:
  Hand(const SampleDemand& demand, bool splits) : demand_(demand), splits_(splits) {}

  void add(int64_t index, Sample row) {
    const bool flows = splits_ && row.images.empty();
    flowing_ += flows ? std::ssize(row) : 0;
    whole_ += flows ? 0 : 1;
    tokens_ += flows ? std::ssize(row) : std::min(std::ssize(row), demand_.length);
    rows_.emplace(index, std::move(row));
  }

  /// How many more to draw, judging by the `drawn` so far.
  [[nodiscard]] int64_t shortfall(int64_t drawn) const {
    const int64_t rows = whole_ + flowing_ / demand_.length;
    if (rows >= demand_.rows && tokens_ >= demand_.tokens) return 0;
    if (drawn == 0) return splits_ ? std::min<int64_t>(demand_.rows, 8) : demand_.rows;
    const auto share = [](int64_t have, int64_t wanted) {
      return wanted == 0 ? 1 : static_cast<double>(have) / static_cast<double>(wanted);
    };
    const double met =
        std::max(std::min(share(rows, demand_.rows), share(tokens_, demand_.tokens)), 0.125);
    return static_cast<int64_t>(static_cast<double>(drawn) * (1 / met - 1)) + 1;
  }

  /// `drawn` has the indices of all the rows, in the order of their drawing.
  DrawnSamples settle(const std::vector<int64_t>& drawn) {
    DrawnSamples result{.empty_rows = std::ssize(drawn) - std::ssize(rows_)};
    std::map<int64_t, int64_t> places;
    for (auto& [index, row] : rows_) {
      places.emplace(index, places.size());
      result.rows.push_back(std::move(row));
    }
    if (!splits_) {
      for (const int64_t index : drawn) {
        if (places.contains(index)) result.order.push_back(places[index]);
      }
      return result;
    }
    if (demand_.concatenates) result.rows = concatenated(std::move(result.rows));
    result.rows = windows_of(std::move(result.rows), demand_.length);
    result.order.resize(result.rows.size());
    std::iota(result.order.begin(), result.order.end(), 0);
    if (demand_.seed) Random(*demand_.seed).shuffle(result.order);
    return result;
  }

 private:
  const SampleDemand& demand_;
  bool splits_;
  std::map<int64_t, Sample> rows_;
  int64_t whole_ = 0;    // Rows that stay so.
  int64_t flowing_ = 0;  // Tokens that go into windows.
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
  for (; std::ssize(indices) < count && !is_spent(); ++drawn_) {
    if (random_) std::swap(entry(drawn_), entry(drawn_ + random_->below(count_ - drawn_)));
    indices.push_back(entry(drawn_));
    moved_.erase(drawn_);
  }
  return indices;
}

DrawnSamples draw_samples(SampleSource& source, const SampleDemand& demand,
                          const std::function<void(Sample& row, int64_t index)>& admit) {
  const bool splits = source.is_continuous() || demand.concatenates;
  IndexSampler sampler(source.count(), demand.seed);
  Hand hand(demand, splits);
  std::vector<int64_t> drawn;
  bool ended = sampler.is_spent();
  for (int64_t count = 0; !ended && (count = hand.shortfall(std::ssize(drawn))) > 0;) {
    const std::vector<int64_t> indices = sampler.draw(count);
    std::vector<int64_t> rising = indices;
    std::sort(rising.begin(), rising.end());
    Samples rows = source.take(rising);
    for (size_t i = 0; i < rows.size(); ++i) {
      drawn.push_back(indices[i]);
      if (rows[i].empty()) continue;
      admit(rows[i], rising[i]);
      hand.add(rising[i], std::move(rows[i]));
    }
    ended = sampler.is_spent() || rows.size() < indices.size();
  }
  DrawnSamples result = hand.settle(drawn);
  if (ended) {
    result.total = std::ssize(result.rows);
  } else if (!splits) {
    result.total = source.count();
  }
  return result;
}

}  // namespace burnish
