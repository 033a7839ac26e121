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

  /// A sentence, for a model that has no head.
  [[nodiscard]] std::string why_no_head() const;
  /// Throws InputError, which says that `what` needs logits, unless the model has a head.
  void require_head(std::string_view what, std::string_view advice = "") const;

  /// The same model with all its weights read, as Parameters::held lists them. Its parts share
  /// those, and so follow when they are changed. It must not be rotated as it runs.
  [[nodiscard]] Model in_memory(Backend& backend) const;
  /// This rank's part of it. All ranks must then make the same calls, and get the same results.
  /// Throws InputError if they do not divide it.
  [[nodiscard]] Model sharded(Ranks& ranks) const;

  /// The input of the first block.
  Batch embed(ComputeContext compute, std::vector<Segment> segments) const;
  /// The same for whole rows, in batches of the back end's size that borrow their ids. `seen` has
  /// the tower's outputs for their images. `finish` is given each batch before the next takes up
  /// memory.
  std::vector<Batch> embed_rows(Backend& backend, std::span<const Sample> rows,
                                std::span<const Batch> seen = {},
                                const std::function<void(Batch&)>& finish = nullptr) const;

  /// Finds a row's images. Throws InputError, with its `place`, unless the model can take the row.
  void admit(Sample& row, const std::function<std::string()>& place) const;
  /// The input of the tower's first block. It borrows the image.
  Batch embed_image(Backend& backend, const Image& image) const;
  /// Makes the output of one of those blocks the input of the next.
  void follow_tower_block(Backend& backend, int64_t index, Batch& batch) const;
  /// The output of the last for each of the rows' images. They go in waves, for each of which the
  /// tower is read again. `finish` is given each output once its wave is done.
  using OnPass = std::function<void(const BlockSpec& block, int64_t patches)>;
  std::vector<Batch> run_tower(Backend& backend, std::span<const Sample> rows,
                               const OnPass& on_pass = nullptr,
                               const std::function<void(Batch&)>& finish = nullptr) const;
  static int64_t wave_patches(WorkSizes sizes) { return 8 * sizes.batch_tokens; }

  /// As DecoderSpec::block numbers them.
  Block load_block(Backend& backend, int64_t index) const;
  Head load_head(Backend& backend) const;
  FinalLayers load_neck(Backend& backend) const;

  /// Throws InputError if the batch's hidden states, which block `index` gave, are not finite.
  void check_output(Backend& backend, const Batch& batch, int64_t index) const;

 private:
  [[nodiscard]] Tensor look_up(ComputeContext compute, const std::vector<int32_t>& ids) const;

  DecoderSpec spec_;
  Parameters parameters_;
};

/// Uses up the first of a tower's outputs, which are those for the row's images.
SeenImages take_images(const Sample& row, std::span<const Batch>& outputs);

}  // namespace burnish
