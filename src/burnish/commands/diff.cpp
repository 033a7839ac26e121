#include "burnish/diff.h"

#include <cstring>
#include <set>

#include "execution/slab_passes.h"
#include "model/layer_index.h"
#include "model/memory.h"
#include "pipeline/job.h"

namespace burnish {
namespace {

template <typename Map>
std::set<std::string> keys_of(const Map& first, const Map& second) {
  std::set<std::string> keys;
  for (const auto& entry : first) keys.insert(entry.first);
  for (const auto& entry : second) keys.insert(entry.first);
  return keys;
}

// A null value and a missing key count as equal.
void compare_entries(const std::string& key, const Json& first, const Json& second,
                     std::vector<ConfigDifference>& out) {
  if (first.is_object() && second.is_object()) {
    for (const std::string& member : keys_of(first.members(), second.members())) {
      compare_entries(key.empty() ? member : fmt::format("{}.{}", key, member), first[member],
                      second[member], out);
    }
  } else if (!first.equals(second)) {
    out.push_back({key, first.dump(), second.dump()});
  }
}

// A tensor of one checkpoint. Unless it `is_plain`, its values have to be decoded through `slice`.
struct Entry : TensorInfo {
  std::optional<Slice> slice;
  bool is_plain = true;
};

class Compared {
 public:
  Compared(Checkpoint checkpoint, bool decoded) {
    if (!decoded) {
      for (const TensorInfo& tensor : stored_.emplace(std::move(checkpoint)).tensors()) {
        entries[tensor.name] = {tensor};
      }
      return;
    }
    Log silent;
    std::set<const StoredWeight*> taken;
    const auto add = [&](const std::string& name, const Slice& slice, const Shape& shape) {
      const StoredWeight& weight = slice.weight();
      entries[name] = {{name, weight.dtype, shape}, slice, !weight.layer && slice.is_whole()};
      taken.insert(&weight);
    };
    for (const auto& set : index_layers(source_.emplace(std::move(checkpoint)), silent).sets) {
      for (const auto& [name, stored_name, weight, bias, conv1d, role, in_block] : set) {
        add(stored_name + ".weight", weight, {weight.rows(), weight.columns()});
        if (bias) add(stored_name + ".bias", *bias, {bias->rows()});
      }
    }
    for (const auto& [name, weight] : source_->weights->all()) {
      if (taken.contains(&weight)) continue;
      if (weight.layer) {
        add(name, Slice(weight), weight.shape);
      } else {
        entries[name] = {weight};
      }
    }
  }

  [[nodiscard]] const Checkpoint& checkpoint() const {
    return source_ ? source_->checkpoint() : *stored_;
  }

  // Reads the range [begin, end) of rows that have `columns` elements each.
  Tensor read(Backend& backend, const Entry& entry, int64_t columns, int64_t begin,
              int64_t end) const {
    const Tensor rows =
        entry.is_plain
            ? checkpoint().fetch_raw(backend, entry.name, begin * columns * size_of(entry.dtype),
                                     {(end - begin) * columns})
            : entry.slice->read(backend, *source_->weights, begin, end);
    return rows.reshape({(end - begin) * columns});
  }

  std::map<std::string, Entry> entries;

 private:
  std::optional<Checkpoint> stored_;
  std::optional<Source> source_;
};

template <typename Bits>
int64_t count_unequal(const Tensor& a, const Tensor& b) {
  return std::inner_product(a.row<Bits>(0), a.row<Bits>(0) + a.columns(), b.row<Bits>(0),
                            int64_t{0}, std::plus<>(), std::not_equal_to<>());
}

// Stored elements are equal only if their bits are, so 0 differs from -0.
Difference compare_elements(Backend& backend, const Tensor& a, const Tensor& b, bool decoded) {
  const bool same_type = a.dtype() == b.dtype();
  const bool same_bits = same_type && std::memcmp(a.row(0), b.row(0), a.row_bytes()) == 0;
  const bool floats = is_float_type(a.dtype()) && is_float_type(b.dtype());
  Difference result = floats ? backend.difference(a, b) : Difference();
  if (same_bits) return {.norm = result.norm};
  if (!same_type || (decoded && floats)) return result;
  switch (size_of(a.dtype())) {
    case 1: result.count = count_unequal<uint8_t>(a, b); break;
    case 2: result.count = count_unequal<uint16_t>(a, b); break;
    case 4: result.count = count_unequal<uint32_t>(a, b); break;
    default: result.count = count_unequal<uint64_t>(a, b);
  }
  return result;
}

bool are_floats(const Entry& a, const Entry& b) {
  return is_float_type(a.dtype) && is_float_type(b.dtype);
}

bool are_comparable(const Entry& a, const Entry& b) {
  return a.shape == b.shape && (a.dtype == b.dtype || are_floats(a, b));
}

SlabPass<Difference> comparison(Context& context, const Compared& first, const Compared& second,
                                const std::string& name, bool decoded) {
  Entry a = first.entries.at(name);
  Entry b = second.entries.at(name);
  // Equal codes and scales compare equal, whichever type each layout stores its scales in.
  if (a.slice && a.slice->weight().layer && b.slice && b.slice->weight().layer) {
    for (Entry* entry : {&a, &b}) entry->slice = entry->slice->unrounded();
  }
  int64_t columns = 1;
  int64_t unit = 1;
  for (const Entry* entry : {&a, &b}) {
    if (entry->is_plain) continue;
    columns = entry->slice->columns();
    unit = std::lcm(unit, entry->slice->slab_unit());
    context.memory.require(2 * memory::slabs(*entry->slice, unit));
  }
  return {element_count(a.shape) / columns, columns, unit,
          [&, a, b, columns, decoded](int64_t begin, int64_t end) {
            return compare_elements(context.backend,
                                    first.read(context.backend, a, columns, begin, end),
                                    second.read(context.backend, b, columns, begin, end), decoded);
          }};
}

std::string describe(const Compared& side, const std::string& name) {
  const auto found = side.entries.find(name);
  if (found == side.entries.end()) return "";
  return fmt::format("{} {}", name_of(found->second.dtype), to_string(found->second.shape));
}

Diff run(Job& job, const DiffOptions& options) {
  const Compared first(job.open_checkpoint(options.first), options.decoded);
  const Compared second(job.open_checkpoint(options.second), options.decoded);
  job.companion.stop();
  job.memory.require(0);
  const auto config_of = [&](const Compared& side) {
    const Json& config = side.checkpoint().config();
    return options.decoded ? with_quantization(config, {}) : config;
  };
  Diff result;
  compare_entries("", config_of(first), config_of(second), result.config);

  const std::set<std::string> names = keys_of(first.entries, second.entries);
  std::vector<SlabPass<Difference>> passes;
  std::map<std::string, size_t> pass_of;
  for (const std::string& name : names) {
    if (first.entries.contains(name) && second.entries.contains(name) &&
        are_comparable(first.entries.at(name), second.entries.at(name))) {
      pass_of[name] = passes.size();
      passes.push_back(comparison(job, first, second, name, options.decoded));
      job.log.expect(slab_pass_cost(passes.back().rows * passes.back().columns));
    }
  }
  job.log.begin("comparing");
  const std::vector<Difference> differences = run_slab_passes(job.log, passes);

  result.tensor_count = std::ssize(names);
  for (const std::string& name : names) {
    TensorDifference tensor{name, describe(first, name), describe(second, name)};
    if (const auto pass = pass_of.find(name); pass != pass_of.end()) {
      const Difference& difference = differences[pass->second];
      const Entry& entry = first.entries.at(name);
      if (difference.count == 0 && (options.decoded || tensor.first == tensor.second)) continue;
      tensor.elements = element_count(entry.shape);
      tensor.differing_elements = difference.count;
      // FP8 tensors hold codes, whose distance from weights has no meaning.
      const bool alike =
          is_weight_type(entry.dtype) == is_weight_type(second.entries.at(name).dtype);
      if (is_float_type(entry.dtype) && alike && std::isfinite(difference.error)) {
        tensor.max_difference = difference.largest;
        if (std::isfinite(difference.relative()))
          tensor.relative_difference = difference.relative();
      }
    }
    result.tensors.push_back(tensor);
  }
  return result;
}

}  // namespace

Diff diff(const DiffOptions& options, const Runtime& runtime) {
  return result_of_job(alone(on_host(runtime)), [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
