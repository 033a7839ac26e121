#include "quant/schemes/attention_scheme.h"

#include <fmt/format.h>

#include "io/unsupported.h"

namespace burnish {

AttentionScheme AttentionScheme::from_json(const Json& args) {
  for (const char* other : {"token", "channel", "group", "tensor_group", "block"}) {
    if (args["strategy"].equals(other)) reject_unsupported(args["strategy"], "tensor, attn_head");
  }
  const bool per_head = args["strategy"].or_else("tensor").choice({"tensor", "attn_head"}) == 1;
  const Scheme scheme = Scheme::from_json(args.with("strategy", "tensor"), Operand::kInputs);
  if (scheme.dynamic)
    reject_unsupported(args["dynamic"], "only false: attention takes static scales");
  return {scheme.grid, per_head};
}

Json AttentionScheme::to_json() const {
  const Json args = Scheme{grid, Strategy::kTensor}.to_json(Operand::kInputs);
  return per_head ? args.with("strategy", "attn_head") : args;
}

std::vector<TensorInfo> AttentionScheme::layout(const std::string& attention, HeadKind kind,
                                                const AttentionShape& shape, DType dtype) const {
  if (!covers(kind)) return {};
  const std::string stem = fmt::format("{}.{}", attention, "qkv"[kind]);
  const Shape each =
      per_head ? Shape{kind == kQueries ? shape.heads : shape.kv_heads, 1, 1} : Shape{1};
  std::vector<TensorInfo> tensors = {{stem + "_scale", dtype, each}};
  if (!grid.symmetric) tensors.push_back({stem + "_zero_point", DType::kI8, each});
  return tensors;
}

std::string AttentionScheme::description() const {
  return fmt::format("{}keys and values as {}{}, per-{} scales",
                     covers(kQueries) ? "queries, " : "", grid.floating ? "FP" : "int", grid.bits,
                     per_head ? "head" : "tensor");
}

}  // namespace burnish
