#include "model/layers/layer_spec.h"

#include <algorithm>

namespace burnish {

Intervals Columns::locate(Interval part) const {
  Intervals result;
  for (int64_t at = part.begin; at < part.end;) {
    const int64_t size = std::min(run - at % run, part.end - at);
    const int64_t first = start + at / run * period + at % run;
    result.push_back({first, first + size});
    at += size;
  }
  return result;
}

void Columns::shard(std::vector<LinearSpec>& layers, Interval own, int64_t units) {
  const Interval channels = own.times(width() / units);
  Intervals& rows = layers[linear].cut.rows;
  const int64_t first = sum_over(rows, &Interval::size);
  for (const Interval added : locate(channels)) rows.push_back(added);
  *this = {linear, first, channels.size()};
}

}  // namespace burnish
