// Blocks with any number of sublayers, and a kind of sublayer that the library does not know.

#include "model/families/family.h"
#include "model/layers/edits.h"
#include "model/layers/outline.h"
#include "support.h"

namespace burnish {
namespace {

// Computes output(relu(input(x))).
struct ReluAdapterSpec : SublayerKind {
  ReluAdapterSpec(LinearSpec input, LinearSpec output)
      : input(std::move(input)), output(std::move(output)) {}

  void outline(Outline& outline) const override {
    outline.read_input({input});
    outline.fold_into({0, 0, input.outputs});
    outline.write_output(output).forward.prepare = [](const BlockContext& context,
                                                      SublayerState& state) {
      return ops::activate(context.compute, Activation::kRelu, state.take(1)[0], {});
    };
  }
  [[nodiscard]] SublayerCost cost(int64_t /*length*/) const override {
    return {.active_weights = weight_count({input, output})};
  }

  LinearSpec input;
  LinearSpec output;
};

class Sublayers : public testing::Test {
 protected:
  Sublayers() {
    write_model(folder_.path() / "model", tiny_config(), weights_);
    model_.emplace(as_model(Checkpoint(folder_.path() / "model")));
  }

  // Sublayers 0 and 2 of the model are attention, and 1 and 3 are MLPs.
  [[nodiscard]] SublayerSpec sublayer(size_t index) const {
    return model_->spec().blocks[index / 2].sublayers[index % 2];
  }
  [[nodiscard]] Block load(std::vector<SublayerSpec> sublayers) const {
    return {*backend_, model_->parameters(), {std::move(sublayers)}};
  }
  [[nodiscard]] Batch embed() const { return model_->embed(*backend_, {{ids_}}); }
  [[nodiscard]] Tensor run(const std::vector<Block>& blocks) const {
    Batch batch = embed();
    for (const Block& block : blocks) block.forward(*backend_, batch);
    return batch.hidden;
  }

  const Sample ids_ = {1, 7, 3, 40, 22};
  const Tensors weights_ = random_weights(tiny_config());
  const std::unique_ptr<Backend> backend_ = make_reference_backend();
  TemporaryFolder folder_;
  std::optional<Model> model_;
};

TEST_F(Sublayers, HowTheyAreGroupedIntoBlocksDoesNotChangeTheOutput) {
  const Tensor expected = run({model_->load_block(*backend_, 0), model_->load_block(*backend_, 1)});
  EXPECT_TRUE(same_bits(run({load({sublayer(0)}), load({sublayer(1), sublayer(2), sublayer(3)})}),
                        expected));
  EXPECT_FALSE(near(run({load({sublayer(0), sublayer(1), sublayer(2)})}), expected));
}

TEST_F(Sublayers, AParallelOneReadsTheInputOfTheOneBeforeAndSharesItsRange) {
  SublayerSpec beside = sublayer(3);
  beside.parallel = true;
  const Block block = load({sublayer(0), sublayer(1), beside});

  // With x after attention, (x + f(x)) + (x + g(x)) - x = x + f(x) + g(x).
  const Tensor both = ops::add(*backend_, run({load({sublayer(0), sublayer(1)})}),
                               run({load({sublayer(0), sublayer(3)})}));
  const Tensor expected = ops::subtract(*backend_, both, run({load({sublayer(0)})}));
  EXPECT_TRUE(near(run({block}), expected));

  const std::vector<SublayerRange> ranges = block.sublayer_ranges();
  ASSERT_EQ(ranges.size(), 2);
  EXPECT_EQ(ranges[1].sublayers, (Interval{1, 3}));
  EXPECT_EQ(ranges[1].stages, (Interval{2, 6}));
  Batch batch = embed();
  for (const SublayerRange& range : ranges) block.forward(*backend_, batch, nullptr, &range);
  EXPECT_TRUE(near(batch.hidden, expected));
}

TEST_F(Sublayers, ANewKindRunsAndIsSmoothedWithoutBeingRegistered) {
  const std::string mlp = "model.layers.0.mlp.";
  const NormSpec norm = *sublayer(1).pre_norm;
  BlockSpec spec;
  spec.add({norm}, ReluAdapterSpec({mlp + "up_proj", 64, 96}, {mlp + "down_proj", 96, 64}));
  EXPECT_EQ(spec.cost(5).active_weights, 2 * 64 * 96);

  Backend& backend = *backend_;
  const Tensor x = embed().hidden;
  const Tensor inner = ops::linear(backend, model_->parameters().norm(backend, norm)(backend, x),
                                   weights_.at(mlp + "up_proj.weight"), {});
  const Tensor expected =
      ops::add(backend, x,
               ops::linear(backend, ops::activate(backend, Activation::kRelu, inner, {}),
                           weights_.at(mlp + "down_proj.weight"), {}));
  Block block = load(spec.sublayers);
  EXPECT_TRUE(near(run({block}), expected));

  const std::vector<Fold> folds = spec.folds();
  ASSERT_EQ(folds.size(), 2);
  EXPECT_EQ(folds[0].source, norm.name);
  EXPECT_EQ(folds[1].source, mlp + "up_proj");
  fold_factors(backend, block, folds[0], std::vector<float>(64, 3));
  fold_factors(backend, block, folds[1], std::vector<float>(96, 5));
  EXPECT_TRUE(near(std::get<Tensor>(block.stages()[1].linears[0].weight),
                   ops::scale(backend, weights_.at(mlp + "down_proj.weight"), 5)));
  EXPECT_TRUE(near(run({block}), expected));
}

}  // namespace
}  // namespace burnish
