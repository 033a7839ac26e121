#include "pipeline/output/plan_writer.h"

#include "base/error.h"
#include "base/hash.h"
#include "check/soundness.h"
#include "data/fingerprint.h"
#include "execution/slab_passes.h"
#include "pipeline/resume/pieces.h"
#include "quant/weights/expert_stacks.h"

namespace burnish {
namespace {

// Any other float may be an infinity on purpose, but never a NaN.
Tensor fetch_buffer(Backend& backend, const Checkpoint& checkpoint, const TensorInfo& tensor,
                    int64_t begin, int64_t end) {
  Tensor piece =
      checkpoint.fetch_raw(backend, tensor.name, begin * size_of(tensor.dtype), {end - begin});
  if (!is_float_type(tensor.dtype)) return piece;
  for (int64_t i = backend.find_non_finite(piece).value_or(end - begin); i < end - begin; ++i) {
    if (std::isnan(load_float(tensor.dtype, piece.row(0), i)))
      checkpoint.reject_value(tensor.name, begin + i);
  }
  return piece;
}

// Hands `visit` each piece of a tensor, and the piece's offset in bytes.
SlabPass<Done> pass_over(Job& job, const Checkpoint& checkpoint, const TensorInfo& tensor,
                         std::function<void(int64_t offset, const Tensor& piece)> visit) {
  return {element_count(tensor.shape), 1, 1,
          [&job, &checkpoint, &tensor, visit = std::move(visit)](int64_t begin, int64_t end) {
            const int64_t offset = begin * size_of(tensor.dtype);
            visit(offset, must_be_finite(tensor)
                              ? checkpoint.fetch(job.host, tensor.name, offset, {end - begin})
                              : fetch_buffer(job.host, checkpoint, tensor, begin, end));
            return Done{};
          }};
}

SlabPass<Done> rows_pass(Job& job, const Checkpoint& checkpoint, const Plan::Copied& copy,
                         const TensorSink& sink) {
  const TensorInfo& tensor = copy.source;
  const int64_t size = element_count(tensor.shape) / tensor.shape[0];
  return {std::ssize(copy.rows), size, 1, [&, size](int64_t begin, int64_t end) {
            const int64_t bytes = size * size_of(tensor.dtype);
            for (int64_t i = begin; i < end; ++i)
              sink(copy.name, i * bytes,
                   checkpoint.fetch_raw(job.host, tensor.name, copy.rows[i] * bytes, {size}));
            return Done{};
          }};
}

// Fills one expert's part of a stack from the source's tensors of these names.
SlabPass<Done> restacking_pass(Job& job, const Source& source, const Plan& plan,
                               const std::vector<std::string>& names, const TensorSink& sink) {
  const int64_t size = element_count(plan.moves->tensors.at(names[0]).shape) * std::ssize(names);
  return {1, size, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
            const TensorSink stack = restacking(job.host, plan.stacked, sink);
            for (const std::string& name : names) {
              const Slice& slice = plan.moves->tensors.at(name).source;
              stack(name, 0, slice.read(job.host, *source.weights, 0, slice.rows()));
            }
            return Done{};
          }};
}

Tensor matrix_rows(Backend& backend, const Plan::Matrix& matrix, int64_t begin, int64_t end) {
  const Shape shape = {end - begin, matrix.tensor.shape[1]};
  const Tensor identity = ops::zeros(backend, DType::kF32, shape);
  for (int64_t i = begin; i < end; ++i) identity.row<float>(i - begin)[i] = matrix.factor;
  Tensor rows = matrix.transform(backend, identity);
  // Those of a Hadamard matrix are exactly 1 or -1.
  if (matrix.factor != 1) {
    for (float& entry : std::span(rows.row<float>(0), element_count(shape)))
      entry = std::round(entry);
  }
  if (matrix.tensor.dtype != DType::kF64) return ops::to_dense(backend, rows, matrix.tensor.dtype);
  Tensor wide(DType::kF64, shape);
  std::copy_n(rows.row<float>(0), element_count(shape), wide.row<double>(0));
  return wide;
}

SlabPass<Done> sparse_pass(Job& job, const Checkpoint& source, const Plan::Sparse& sparse,
                           const TensorSink& sink) {
  const SparseTensor& tensor = sparse.tensor;
  return {tensor.rows(), tensor.columns(), 1, [&](int64_t begin, int64_t end) {
            const int64_t offset = begin * tensor.columns() * size_of(tensor.dense.dtype);
            const Tensor rows =
                source.fetch(job.host, tensor.dense.name, offset, {end - begin, tensor.columns()});
            const std::optional<ops::IndexedBitmask> marks =
                mark_rows(job.host, *tensor.format, rows);
            if (!marks || marks->count() != sparse.starts[end] - sparse.starts[begin])
              throw InputError("{} changed while it was being read.",
                               source.place_of(tensor.dense.name));
            store_sparse_rows(job.host, tensor, begin, sparse.starts[begin], rows, *marks, sink);
            return Done{};
          }};
}

}  // namespace

double PlanWriter::cost(const Plan& plan) {
  std::vector<TensorInfo> read_back = plan.output();
  std::erase_if(read_back, std::not_fn(must_be_finite));
  double total = checking_cost(read_back);
  for (const Plan::Copied& copy : plan.copied)
    total += slab_pass_cost(element_count(copy.source.shape));
  for (const Plan::Decoded& matrix : plan.decoded)
    total += slab_pass_cost(matrix.source.rows() * matrix.source.columns());
  for (const std::vector<std::string>& names : plan.restacked)
    total +=
        slab_pass_cost(element_count(plan.moves->tensors.at(names[0]).shape) * std::ssize(names));
  for (const Plan::Matrix& matrix : plan.matrices)
    total += slab_pass_cost(element_count(matrix.tensor.shape));
  return total;
}

TensorSink PlanWriter::begin() {
  job_.log.begin("writing dense tensors");
  Ranks& ranks = job_.ranks;
  const bool makes = ranks.is_first() && job_.journal.state().files.empty();
  const std::vector<TensorInfo> tensors =
      plan_.joins_experts ? join_experts(plan_.output()) : plan_.output();
  if (makes) writer_.emplace(folder_, tensors);
  ranks.wait();
  if (!makes) writer_.emplace(folder_, tensors, CheckpointWriter::kShardBytes, /*joins=*/true);
  joiner_.emplace(plan_.joins_experts ? plan_.output() : std::vector<TensorInfo>(),
                  std::bind_front(&CheckpointWriter::write, &*writer_));
  job_.journal.watch(*writer_, [this] { joiner_->flush(); });
  const TensorSink sink = std::bind_front(&ExpertJoiner::write, &*joiner_);

  std::vector<SlabPass<Done>> passes;
  for (const Plan::Copied& copy : plan_.copied) {
    if (!copy.rows.empty()) {
      passes.push_back(rows_pass(job_, source_.checkpoint(), copy, sink));
      continue;
    }
    passes.push_back(
        pass_over(job_, source_.checkpoint(), copy.source,
                  [&](int64_t offset, const Tensor& piece) { sink(copy.name, offset, piece); }));
  }
  for (const Plan::Decoded& matrix : plan_.decoded) {
    const Slice& slice = matrix.source;
    passes.push_back(
        {slice.rows(), slice.columns(), slice.slab_unit(), [&](int64_t begin, int64_t end) {
           const Tensor rows = slice.read(job_.host, *source_.weights, begin, end);
           sink(matrix.name, matrix.offset + begin * rows.row_bytes(), rows);
           return Done{};
         }});
  }
  for (const std::vector<std::string>& names : plan_.restacked)
    passes.push_back(restacking_pass(job_, source_, plan_, names, sink));
  for (const Plan::Matrix& matrix : plan_.matrices) {
    const int64_t size = matrix.tensor.shape[0];
    passes.push_back({size, size, 1, [&](int64_t begin, int64_t end) {
                        const Tensor rows = matrix_rows(job_.host, matrix, begin, end);
                        sink(matrix.tensor.name, begin * rows.row_bytes(), rows);
                        return Done{};
                      }});
  }
  for (const Plan::Sparse& sparse : plan_.sparse)
    passes.push_back(sparse_pass(job_, source_.checkpoint(), sparse, sink));
  for_each_piece(job_, passes, std::mem_fn(&SlabPass<Done>::elements), [&](auto piece) {
    run_slab_passes<Done>(job_.log, {piece.begin(), piece.end()});
  });
  return restacking(job_.backend, plan_.stacked, sink);
}

// The disk is still catching up while the files are checked, so they are synced afterwards. But
// another machine sees only what has been synced.
Source PlanWriter::read_back() {
  job_.log.begin("checking the output");
  joiner_->flush();
  const std::vector<int64_t> counts = job_.ranks.totals(writer_->written());
  if (job_.ranks.count() > 1) writer_->finish(counts);
  job_.ranks.wait();
  Source written(Checkpoint(folder_, plan_.config));
  require_sound(job_, written);
  writer_->finish(counts);
  return written;
}

void PlanWriter::commit(Json::Members outcome) {
  outcome.emplace_back("config", plan_.config);
  job_.journal.end_step(Json::object(outcome));
}

Source last_written(Job& job) {
  const JobState& state = job.journal.state();
  return Source(Checkpoint(job.journal.folder_of(state.steps - 1), state.outcome["config"]));
}

// A sum of the pieces' hashes, so that neither threads, ranks nor shards change it.
std::string check_values(Job& job, const Checkpoint& checkpoint) {
  const std::vector<TensorInfo> tensors = checkpoint.tensors();
  std::atomic<uint64_t> sum = 0;
  std::vector<SlabPass<Done>> passes;
  for (const TensorInfo& tensor : tensors) {
    passes.push_back(pass_over(job, checkpoint, tensor, [&](int64_t offset, const Tensor& piece) {
      Hash hash;
      hash.add(fmt::format("{} {} {} {}", tensor.name, name_of(tensor.dtype),
                           to_string(tensor.shape), offset));
      hash.add(piece.bytes());
      sum += hash.value();
    }));
  }
  run_slab_passes(job.log, own_slab_passes(job.ranks, passes));
  return fmt::format("{:016x}", job.ranks.total(sum.load()));
}

std::string fingerprint(Job& job, const Checkpoint& checkpoint) {
  return fingerprint(checkpoint.config().dump() + check_values(job, checkpoint));
}

double checking_cost(const std::vector<TensorInfo>& tensors) {
  double total = 0;
  for (const TensorInfo& tensor : tensors) total += slab_pass_cost(element_count(tensor.shape));
  return total;
}

}  // namespace burnish
