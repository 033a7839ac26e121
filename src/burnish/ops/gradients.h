#pragma once

#include "ops/tape.h"

/// Each function returns the backward rule for the operation of ops.h with the same name and
/// arguments.
namespace burnish::gradients {

Tape::Rule gather_rows(const Tensor& x, std::span<const int32_t> rows);
Tape::Rule join_columns(const std::vector<Tensor>& parts);
Tape::Rule scale(const Tensor& x, float factor);
Tape::Rule add(const Tensor& a, const Tensor& b);
Tape::Rule linear(const Tensor& x, const Weight& weight, const Tensor& bias);
Tape::Rule normalize(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                     const Tensor& bias);
Tape::Rule activate(Activation activation, const Tensor& x, const Tensor& multiplier);
Tape::Rule rotate(const RotaryShape& shape, const Tensor& x, const Tensor& rotation);
Tape::Rule attention(const AttentionShape& shape, std::vector<AttentionSequence> sequences,
                     const Tensor& sinks);

}  // namespace burnish::gradients
