#include "quant/schemes/scheme.h"

#include <cstdio>

#include "base/error.h"
#include "base/text.h"
#include "io/unsupported.h"

namespace burnish {
namespace {

constexpr int64_t kMaxPart = 1 << 24;
constexpr const char* kNestedScaleType = "torch.float8_e4m3fn";
constexpr const char* kExponentType = "torch.uint8";

Grid read_grid(const Json& args) {
  const std::string type = lower_case(args["type"].or_else("int").string());
  if (type != "int" && type != "float") args["type"].reject("int or float");
  if (args["num_bits"].or_else(8).integer(1, 64) > 8)
    reject_unsupported(args["num_bits"], "1 to 8 bits");
  const Grid grid{.bits = static_cast<int>(args["num_bits"].or_else(8).integer(1, 8)),
                  .symmetric = args["symmetric"].or_else(true).boolean(),
                  .floating = type == "float"};
  if (grid.floating && grid.bits != grid.mini_float().bits) args["num_bits"].reject("4, 6 or 8");
  if (grid.floating && !grid.symmetric)
    reject_unsupported(args["symmetric"], "only true for floats");
  return grid;
}

}  // namespace

Scheme Scheme::in_blocks(Grid grid, const Json& shape) {
  std::vector<int64_t> sizes;
  if (shape.is_array()) {
    sizes = shape.integers(1, kMaxPart);
  } else if (int rows = 0, columns = 0;
             std::sscanf(shape.string().c_str(), "%7dx%7d", &rows, &columns) == 2) {
    sizes = {rows, columns};
  }
  if (sizes.size() != 2 || sizes[0] < 1 || sizes[1] < 1) shape.reject("[rows, columns]");
  return {grid, Strategy::kBlock, sizes[1], sizes[0]};
}

Scheme Scheme::from_json(const Json& args, Operand operand) {
  if (!args.is_object()) args.reject("quantization arguments");
  const bool weights = operand == Operand::kWeights;
  const int64_t group_size = args["group_size"].or_else(0).integer(-1, kMaxPart);
  const char* implied = group_size > 0 ? "group" : (group_size < 0 ? "channel" : "tensor");
  const std::string strategy = lower_case(args["strategy"].or_else(implied).string());

  Scheme scheme{.grid = read_grid(args), .strategy = Strategy::kTensor};
  if (strategy == "group" || strategy == "tensor_group") {
    scheme.strategy = Strategy::kGroup;
    scheme.group_size = args["group_size"].integer(1, kMaxPart);
  } else if (strategy == (weights ? "channel" : "token")) {
    scheme.strategy = Strategy::kRow;
  } else if (strategy == "block" && weights) {
    scheme = in_blocks(scheme.grid, args["block_structure"]);
  } else if (strategy != "tensor") {
    const char* known = weights ? "tensor, channel, group, tensor_group or block"
                                : "tensor, token, group or tensor_group";
    if (!weights && (strategy == "channel" || strategy == "block" || strategy == "attn_head"))
      reject_unsupported(args["strategy"], known);
    args["strategy"].reject(known);
  }

  Grid& grid = scheme.grid;
  const bool exponents = args["scale_dtype"].or_else("").string().ends_with("uint8");
  if (strategy == "tensor_group") {
    if (!grid.floating || grid.bits != 4)
      reject_unsupported(args["strategy"], "group, except for 4-bit floats");
    grid.scaling = Scaling::kNested;
  } else if (grid.floating && scheme.group_size == 32 && (exponents || grid.bits < 8)) {
    grid.scaling = Scaling::kPowerOfTwo;
  }

  const Json dynamic = args["dynamic"].or_else(false);
  const bool local = lower_case(dynamic.dump()) == "\"local\"";
  scheme.dynamic = local || dynamic.boolean();
  if (weights && scheme.dynamic) reject_unsupported(dynamic, "only false for weights");
  if (!weights && local != (grid.scaling == Scaling::kNested)) {
    reject_unsupported(dynamic, "\"local\" with the strategy tensor_group, and only with that");
  }
  if (!weights && !scheme.dynamic && scheme.strategy != Strategy::kTensor) {
    reject_unsupported(dynamic, "true, unless the strategy is tensor");
  }
  return scheme;
}

// Optional keys are omitted, since older releases of compressed-tensors reject keys that they do
// not know.
Json Scheme::to_json(Operand operand) const {
  const bool nested = grid.scaling == Scaling::kNested;
  const char* name = "tensor";
  if (strategy == Strategy::kRow) name = operand == Operand::kWeights ? "channel" : "token";
  if (strategy == Strategy::kGroup) name = nested ? "tensor_group" : "group";
  if (strategy == Strategy::kBlock) name = "block";
  Json::Members members = {{"type", grid.floating ? "float" : "int"},
                           {"num_bits", grid.bits},
                           {"symmetric", grid.symmetric},
                           {"strategy", name},
                           {"group_size", strategy == Strategy::kGroup ? Json(group_size) : Json()},
                           {"dynamic", dynamic && nested ? Json("local") : Json(dynamic)}};
  if (strategy == Strategy::kBlock) {
    members.emplace_back("block_structure", Json::array({block_rows, group_size}));
  }
  if (grid.scaling != Scaling::kPlain) {
    members.emplace_back("scale_dtype", nested ? kNestedScaleType : kExponentType);
  }
  return Json::object(members);
}

GroupShape Scheme::group_shape() const {
  switch (strategy) {
    case Strategy::kTensor: return {};
    case Strategy::kRow: return {.rows = 1};
    case Strategy::kGroup: return {1, group_size};
    case Strategy::kBlock: break;
  }
  return {block_rows, group_size};
}

Scheme Scheme::with_group_size(int64_t size, std::string_view option) const {
  if (size != -1 && (size < 1 || size > kMaxPart)) {
    throw InputError("{} is {}; expected a number of columns, or -1 for one scale per channel.",
                     option, size);
  }
  const Scheme result =
      size < 0 ? Scheme{grid, Strategy::kRow} : Scheme{grid, Strategy::kGroup, size};
  if (result != *this && !has_free_group_size()) {
    throw InputError("{} is {}, but the scheme is fixed as {}. Leave the size out.", option, size,
                     description());
  }
  return result;
}

std::string Scheme::description() const {
  const char* family = grid.scaling == Scaling::kNested ? "NVFP" : "MXFP";
  if (grid.scaling == Scaling::kPlain) family = grid.floating ? "FP" : "int";
  return fmt::format("{}{}{}, {}", grid.symmetric ? "" : "asymmetric ", family, grid.bits,
                     granularity());
}

std::string Scheme::granularity() const {
  switch (strategy) {
    case Strategy::kTensor: return "per-tensor scales";
    case Strategy::kRow: return dynamic ? "per-token scales" : "per-channel scales";
    case Strategy::kGroup: return fmt::format("groups of {}", group_size);
    case Strategy::kBlock: break;
  }
  return fmt::format("blocks of {} x {}", block_rows, group_size);
}

}  // namespace burnish
