#pragma once

#include "model/layers/block.h"

namespace burnish {

/// A checkpoint that has been checked against its description. It holds no weights: each part is
/// read when asked for, and the caller decides how many stay in memory.
class Model {
 public:
  /// Throws InputError if the tensors are not those that `spec` implies.
  Model(std::shared_ptr<const StoredWeights> weights, DecoderSpec spec)
      : spec_(std::move(spec)), parameters_(std::move(weights), spec_) {}

  [[nodiscard]] const DecoderSpec& spec() const { return spec_; }
  [[nodiscard]] const Parameters& parameters() const { return parameters_; }
  [[nodiscard]] const Checkpoint& checkpoint() const { return parameters_.checkpoint(); }
  [[nodiscard]] int64_t block_count() const { return std::ssize(spec_.blocks); }

  /// Explains in a sentence why the model has no head.
  [[nodiscard]] std::string why_no_head() const;
  /// Throws InputError, which says that `what` needs logits, unless the model has a head.
  void require_head(std::string_view what, std::string_view advice = "") const;

  /// Returns the model with all its weights in memory, as Parameters::held lists them. Blocks that
  /// are loaded from it share those tensors, and so see later changes. It must have no online
  /// rotations.
  [[nodiscard]] Model in_memory(Backend& backend) const;
  /// Returns this rank's tensor-parallel shard: the shard of each sublayer, and a part of the
  /// vocabulary. A layer with `cut.rows` computes only those outputs, in that order. A layer with
  /// `cut.columns` all-reduces its output. Every other layer is replicated. All ranks must then
  /// make the same calls, and get the same results. Throws InputError, which lists the valid rank
  /// counts, if a sublayer cannot be sharded.
  [[nodiscard]] Model sharded(Ranks& ranks) const;

  /// Returns the input of the first block.
  Batch embed(ComputeContext compute, std::vector<Segment> segments) const;
  /// Embeds whole samples, in batches of the back end's size that borrow their ids. `tower_outputs`
  /// has one batch for each of their images. `finish` receives each batch before the next is
  /// allocated.
  std::vector<Batch> embed_samples(Backend& backend, std::span<const Sample> samples,
                                   std::span<const Batch> tower_outputs = {},
                                   const std::function<void(Batch&)>& finish = nullptr) const;

  /// Finds a sample's images and checks its tokens. Throws an InputError that names `place` if the
  /// model cannot run the sample.
  void prepare_sample(Sample& sample, const std::function<std::string()>& place) const;
  /// Returns the input of the vision tower's first block, which borrows the image.
  Batch embed_image(Backend& backend, const Image& image) const;
  /// Turns the output of the tower's block `index` into the input of the next block.
  void finish_tower_block(Backend& backend, int64_t index, Batch& batch) const;
  using OnPass = std::function<void(const BlockSpec& block, int64_t patches)>;
  /// Returns the tower's output for each image of the samples. The images run in groups, and the
  /// tower's weights are read again for each group. `finish` receives each output when its group is
  /// done.
  std::vector<Batch> run_tower(Backend& backend, std::span<const Sample> samples,
                               const OnPass& on_pass = nullptr,
                               const std::function<void(Batch&)>& finish = nullptr) const;
  static int64_t tower_group_patches(WorkSizes sizes) { return 8 * sizes.batch_tokens; }

  /// `index` is as in DecoderSpec::block.
  Block load_block(Backend& backend, int64_t index) const;
  Head load_head(Backend& backend) const;
  FinalLayers load_final_layers(Backend& backend) const;

  /// Throws InputError if the batch's hidden states, which block `index` gave, are not finite.
  void check_output(Backend& backend, const Batch& batch, int64_t index) const;

 private:
  [[nodiscard]] Tensor look_up(ComputeContext compute, const std::vector<int32_t>& ids) const;

  DecoderSpec spec_;
  Parameters parameters_;
};

/// Removes the features of the sample's images from the front of `outputs`, and returns them.
SampleImages take_images(const Sample& sample, std::span<const Batch>& outputs);

}  // namespace burnish
