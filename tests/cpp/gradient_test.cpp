// The kernels that learning needs, the tape, and the gradient of each kind of loss.

#include "algorithms/solvers/scales.h"
#include "backend/training_backend.h"
#include "model/families/family.h"
#include "support.h"
#include "training/backprop.h"

namespace burnish {
namespace {

double dot(const Tensor& a, const Tensor& b) {
  double total = 0;
  for (int64_t i = 0; i < element_count(a.shape()); ++i)
    total +=
        double{at(a, i / a.columns(), i % a.columns())} * at(b, i / a.columns(), i % a.columns());
  return total;
}

// The slope of `loss` as `x` moves along `direction`, by a central difference.
double measured_slope(const Tensor& x, const Tensor& direction, float step,
                      const std::function<double()>& loss) {
  const std::unique_ptr<Backend> backend = make_reference_backend();
  const Tensor start = copy_of(x);
  const auto at_offset = [&](float offset) {
    backend->add(start, ops::scale(*backend, direction, offset), x);
    return loss();
  };
  const double slope = (at_offset(step) - at_offset(-step)) / (2 * step);
  backend->copy(start, x);
  return slope;
}

class Gradients : public BackendTest {
 protected:
  // The tape's gradient by each argument, against differences of the reference's forward kernels.
  void expect_gradients(const std::vector<Tensor>& arguments,
                        const std::function<Tensor(ComputeContext)>& function) {
    Tape tape(*backend_);
    for (const Tensor& x : arguments) tape.watch(x);
    const Tensor result = function(ComputeContext(tape));
    const Tensor weights = random_normal(result.shape(), 99);
    tape.add(result, weights);
    tape.run_backward();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Tensor direction = random_normal(arguments[i].shape(), 50 + i);
      const Tensor gradient = tape.gradient(arguments[i]).host();
      const double slope = measured_slope(arguments[i], direction, 2e-3F,
                                          [&] { return dot(function(*reference_), weights); });
      EXPECT_NEAR(dot(gradient, direction), slope, 2e-3 * std::sqrt(dot(gradient, gradient))) << i;
    }
  }

  // Runs a kernel on each of the two back ends, on copies of what it writes.
  void expect_alike(
      const std::vector<Tensor>& outputs,
      const std::function<void(TrainingBackend&, const std::vector<Tensor>&)>& kernel) {
    std::vector<Tensor> actual;
    for (const Tensor& x : outputs) actual.push_back(ops::copy(*backend_, x));
    kernel(backend_->training(), actual);
    kernel(reference_->training(), outputs);
    for (size_t i = 0; i < outputs.size(); ++i) EXPECT_TRUE(near(actual[i], outputs[i], 2e-5)) << i;
  }
};

TEST_P(Gradients, OfLinearLayersLookupsAndTensorsThatAreUsedTwice) {
  const Tensor table = random_normal({11, 19}, 1);
  const Tensor weight = random_normal({19, 19}, 2);
  const Tensor bias = random_normal({1, 19}, 3);
  const std::vector<int32_t> rows = {3, 0, 3, 10, 7, 3, 1, 2};
  expect_gradients({table, weight, bias}, [&](ComputeContext compute) {
    const Tensor x = ops::gather_rows(compute, table, rows);
    const Tensor sum = ops::add(compute, x, ops::linear(compute, x, weight, bias));
    return ops::linear(compute, ops::add(compute, sum, sum), table, {});
  });
}

TEST_P(Gradients, OfNormsActivationsAndRotations) {
  const Tensor x = random_normal({5, 66}, 1);
  const Tensor y = random_normal({5, 66}, 2);
  const Tensor gain = random_normal({1, 22}, 3);
  const Tensor bias = random_normal({1, 22}, 4);
  expect_gradients({x, gain}, [&](ComputeContext compute) {
    return ops::normalize(compute, NormKind::kRms, 0.1F, x, gain, {});
  });
  expect_gradients({x, gain, bias}, [&](ComputeContext compute) {
    return ops::normalize(compute, NormKind::kLayer, 0.1F, x, gain, bias);
  });
  for (const Activation activation : std::vector<Activation>{Activation::kSilu,
                                                             Activation::kGelu,
                                                             Activation::kGeluTanh,
                                                             Activation::kIdentity,
                                                             Activation::kSigmoid,
                                                             Activation::kSoftplus,
                                                             Activation::kExp,
                                                             {Activation::kSoftCap, 2}}) {
    expect_gradients(
        {x, y}, [&](ComputeContext compute) { return ops::activate(compute, activation, x, y); });
  }
  for (const Activation kinked : std::vector<Activation>{Activation::kRelu,
                                                         {Activation::kClamp, 0.5, 1},
                                                         {Activation::kCappedSwish, 1},
                                                         {Activation::kCappedSilu, 1},
                                                         {Activation::kSiluOfCapped, 1},
                                                         {Activation::kSignedRoot, 0.1F},
                                                         Activation::kReluSquared}) {
    expect_alike({copy_of(y)}, [&](TrainingBackend& b, const auto& out) {
      b.activate_gradient(kinked, x, {}, x, out[0], {});
    });
  }
  for (const RotaryShape shape : {RotaryShape{22}, {33, 5, true}})
    expect_gradients({x}, [&](ComputeContext compute) {
      return ops::rotate(compute, shape, x, y.slice_columns(0, 22));
    });
  Random random(1);
  const Transform transform{std::make_shared<Rotation>(Rotation::random_orthogonal(33, random))};
  expect_gradients({x}, [&](ComputeContext compute) { return transform(compute, x); });
}

TEST_P(Gradients, OfAttentionWithSharedHeadsWindowsAndOperandsSideBySide) {
  const Tensor x = random_normal({104, 48}, 1);
  const Tensor sinks = random_normal({1, 4}, 2);
  for (const AttentionShape& shape : {AttentionShape{4, 2, 6, 0.4F},
                                      {4, 2, 6, 0.4F, 5, 2},
                                      {4, 2, 6, 0.4F, 0, 0, {{0.5F}, {0.1F}, {}, {1}}}}) {
    expect_gradients(shape.biases.empty() ? std::vector{x} : std::vector{x, sinks},
                     [&](ComputeContext compute) {
                       const auto span = [&](int64_t begin, int64_t end) {
                         const Tensor rows = x.slice_rows(begin, end);
                         return ops::AttentionSpan{end - begin, rows.slice_columns(24, 36),
                                                   rows.slice_columns(36, 48)};
                       };
                       return ops::attention(compute, shape, x.slice_columns(0, 24),
                                             std::array{span(0, 3), span(3, 104)},
                                             shape.biases.empty() ? Tensor() : sinks);
                     });
  }
}

TEST_P(Gradients, OfAttentionToChosenKeys) {
  const Tensor x = random_normal({6, 48}, 1);
  const Tensor chosen(DType::kF32, {3, 2});
  std::ranges::copy(std::array{0, 3, 2, 1, 5, 0}, chosen.row<float>(0));
  expect_gradients({x}, [&](ComputeContext compute) {
    const auto span = [&](int64_t end, const Tensor& indices) {
      const Tensor rows = x.slice_rows(0, end);
      return ops::AttentionSpan{
          3, rows.slice_columns(24, 36), rows.slice_columns(36, 48), false, {indices}};
    };
    return ops::attention(compute, {4, 2, 6, 0.4F}, x.slice_columns(0, 24),
                          std::array{span(3, {}), span(6, chosen)});
  });
}

TEST_P(Gradients, OfOperationsOnRuns) {
  const Tensor x = random_normal({4, 15}, 1);
  const Tensor y = random_normal({4, 10}, 2);
  const Tensor weights = random_normal({4, 6}, 3);
  for (const bool transposed : {false, true}) {
    expect_gradients({weights, x}, [&](ComputeContext compute) {
      return ops::mix_runs(compute, 5, weights, x, transposed);
    });
  }
  expect_gradients({x, y}, [&](ComputeContext compute) { return ops::dot_runs(compute, 5, x, y); });
  expect_gradients({x},
                   [&](ComputeContext compute) { return ops::softmax_across_runs(compute, 5, x); });
  expect_gradients(
      {x}, [&](ComputeContext compute) { return ops::divide_by_sum_of_runs(compute, 5, x, 10); });
}

TEST_P(Gradients, OfConvolution) {
  const Tensor x = random_normal({9, 21}, 1);
  const Tensor bias = random_normal({1, 21}, 2);
  for (const int64_t count : {1, 4}) {
    const Tensor taps = random_normal({count, 21}, 3);
    expect_gradients({x, taps, bias},
                     [&](ComputeContext compute) { return ops::convolve(compute, x, taps, bias); });
  }
}

TEST_P(Gradients, OfEachKindOfRecurrence) {
  const auto noise = [&](int64_t columns, uint64_t seed, float gain) {
    return ops::scale(*reference_, random_normal({31, columns}, seed), gain);
  };
  const auto fractions = [&](int64_t columns, uint64_t seed) {
    return ops::activate(*reference_, Activation::kSigmoid, noise(columns, seed, 1), {});
  };
  for (const RecurrenceShape& shape : {RecurrenceShape{2, 4, 5, 3},
                                       {2, 4, 5, 3, false},
                                       {4, 4, 5, 3, true, RecurrenceShape::kPerKeyChannel}}) {
    const ops::RecurrenceInputs inputs{
        noise(5 * shape.key_heads, 1, 1), noise(5 * shape.key_heads, 2, 0.4F), noise(12, 3, 1),
        ops::scale(*reference_, fractions(4 * shape.decays_per_head(), 4), -0.5F), fractions(4, 5)};
    expect_gradients(
        {inputs.queries, inputs.keys, inputs.values, inputs.log_decays, inputs.strengths},
        [&](ComputeContext compute) {
          const auto span = [&](int64_t tokens) {
            return ops::RecurrenceSpan{tokens, ops::initial_state(compute.backend, shape)};
          };
          return ops::recurrence(compute, shape, inputs, std::array{span(3), span(28)});
        });
  }
}

TEST_P(Gradients, PredictionsAndDescentAgreeWithTheReference) {
  const auto noise = [](uint64_t seed) { return strided_normal(3, 301, seed); };
  const std::vector<int32_t> targets = {300, 0, 17};
  for (const Tensor& reference : {Tensor(), noise(2)}) {
    expect_alike({noise(0)}, [&](TrainingBackend& b, const auto& out) {
      b.prediction_gradient(noise(1), reference, targets, 0.3F, out[0]);
    });
  }
  const Tensor mask =
      ops::encode(*reference_, ops::activate(*reference_, Activation::kRelu, noise(3), {}), {});
  const Tensor gradient = noise(4);
  for (int64_t j = 0; j < 301; ++j) at(gradient, 1, j) += mask.row<int8_t>(1)[j] == 0 ? NAN : 0;
  EXPECT_NEAR(backend_->training().squared_norm(gradient, mask) /
                  reference_->training().squared_norm(gradient, mask),
              1, 1e-5);
  const OptimizerStep descent{0.1F, 0.5F, 0.2F, 0.9F, 0.8F, 0.2F, true, 0.7F, 0.3F, 1.5F, 0.01F};
  const Tensor squares = ops::activate(*reference_, Activation::kRelu, noise(7), {});
  expect_alike({noise(5), noise(6), squares}, [&](TrainingBackend& b, const auto& out) {
    b.optimizer_step(descent, gradient, mask, {out[0], out[1], out[2]});
    b.optimizer_step({.rate = 0.1F}, noise(8), {}, {out[0]});
  });
}

TEST_P(Gradients, LearnedRoundingAgreesWithTheReferenceAndFindsAHiddenTarget) {
  const Tensor weight = random_normal({3, 256}, 1);
  for (const char* preset : {"W4A16", "W4A16_ASYM", "W3A16", "NVFP4A16", "MXFP4A16"}) {
    const auto tuned = [&](Backend& backend, int steps) {
      const QuantParams params = fit_min_max(*reference_, weight, find_preset(preset).weights);
      const LearnedRounding state{weight,
                                  DType::kF32,
                                  false,
                                  ops::zeros(*reference_, DType::kF32, weight.shape()),
                                  ops::ones(*reference_, {3, 2 * params.groups()}),
                                  params,
                                  copy_of(weight)};
      backend.training().tune_rounding({}, 0, state);
      // What should come out is smaller than the weights, which takes both clips and offsets.
      const Tensor target = ops::scale(*reference_, weight, 0.8F);
      for (int step = 0; step < steps; ++step)
        backend.training().tune_rounding(ops::subtract(*reference_, state.rounded, target), 0.03F,
                                         state);
      const PackedWeight packed{ops::encode(backend, state.rounded, params).host(), kWholeBytes,
                                256, params};
      EXPECT_TRUE(near(ops::to_float(*reference_, packed), state.rounded, 4e-3)) << preset;
      return reference_->difference(target, state.rounded).error;
    };
    EXPECT_NEAR(tuned(*backend_, 6) / tuned(*reference_, 6), 1, 0.02) << preset;
    EXPECT_LT(tuned(*backend_, 6), 0.9 * tuned(*backend_, 0)) << preset;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Gradients, testing::ValuesIn(tuned_backends()), backend_name);

TEST(Backprop, GivesTheSlopeOfEachLossWithOrWithoutRecomputing) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  const TemporaryFolder folder;
  Tensors tensors = random_weights(tiny_config());
  write_model(folder.path() / "student", tiny_config(), tensors);
  std::swap(tensors["model.layers.0.mlp.up_proj.weight"],
            tensors["model.layers.1.mlp.up_proj.weight"]);
  write_model(folder.path() / "teacher", tiny_config(), tensors);
  const Model model = as_model(Checkpoint(folder.path() / "student")).in_memory(*backend);
  const Model teacher = as_model(Checkpoint(folder.path() / "teacher"));
  const Samples rows = {{1, 5, 9, 5, 2}, {7, 3, 4}};
  const auto run = [&](const Objective& objective, bool recomputes) {
    std::vector<Tensor> sums;
    for (const HeldTensor& tensor : model.parameters().held())
      sums.push_back(ops::zeros(*backend, DType::kF32, tensor.values.shape()));
    const double loss =
        Backprop(*backend, model, sums, &teacher, recomputes).add(rows, 6, objective);
    return std::pair{loss, sums[1]};
  };
  for (const Objective& objective :
       std::vector<Objective>{{},
                              {0.3, 2, 3},
                              {0, 0, 1, {0, 1}, Objective::kSquareHead, 2},
                              {0, 0, 1, {0}, Objective::kMse, 1},
                              {0, 0, 2, {1}, Objective::kKl, 1}}) {
    const Tensor gradient = run(objective, true).second;
    EXPECT_TRUE(same_bits(run(objective, false).second, gradient));
    const double norm = std::sqrt(dot(gradient, gradient));
    const double slope =
        measured_slope(model.parameters().held()[1].values, gradient,
                       static_cast<float>(0.02 / norm), [&] { return run(objective, true).first; });
    EXPECT_NEAR(slope / (norm * norm), 1, 5e-3);
  }
}

}  // namespace
}  // namespace burnish
