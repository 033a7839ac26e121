#include "jobs/output.h"

#include "base/error.h"
#include "base/text.h"
#include "jobs/passes.h"

namespace burnish {
namespace {

// Masks and other buffers may hold infinities on purpose.
bool must_be_finite(const TensorInfo& tensor) {
  const std::string leaf = tensor.name.substr(tensor.name.rfind('.') + 1);
  return is_float_type(tensor.dtype) &&
         (leaf == "weight" || leaf == "bias" || leaf.find("scale") != std::string::npos ||
          leaf.find("_proj") != std::string::npos);
}

// Hands `visit` each piece of a tensor, and the piece's offset in bytes.
Pass<Done> pass_over(Job& job, const Checkpoint& checkpoint, const TensorInfo& tensor,
                     std::function<void(int64_t offset, const Tensor& piece)> visit) {
  return {element_count(tensor.shape), 1, 1,
          [&job, &checkpoint, &tensor, visit = std::move(visit)](int64_t begin, int64_t end) {
            const int64_t offset = begin * size_of(tensor.dtype);
            visit(offset,
                  must_be_finite(tensor)
                      ? checkpoint.fetch(job.backend, tensor.name, offset, {end - begin})
                      : checkpoint.fetch_raw(job.backend, tensor.name, offset, {end - begin}));
            return Done{};
          }};
}

const fs::path& apart_from(const Source& source, const fs::path& path) {
  OutputFolder::require_apart(path, source.checkpoint().folder());
  return path;
}

// The weights, and any file that says how they were quantized.
std::vector<std::string> replaced_files(const Source& source) {
  std::vector<std::string> files = source.checkpoint().files();
  if (source.weights->quantized().empty()) return files;
  for (const Dialect* dialect : all_dialects()) files.emplace_back(dialect->side_file);
  return files;
}

}  // namespace

Output::Output(Job& job, const Source& source, const Plan& plan, const fs::path& path,
               bool overwrite)
    : job_(job),
      source_(source),
      plan_(plan),
      folder_(apart_from(source, path), overwrite),
      side_files_(source.checkpoint().folder(), replaced_files(source)) {
  if (!side_files_.left_out.empty()) {
    job.log.note("Not copying hidden files or the weights in other forms: {}.",
                 list_of(side_files_.left_out, 5));
  }
  folder_.require_space(bytes_of(plan.dense_output) + bytes_of(plan.quantized_output) +
                        side_files_.bytes);
}

double Output::cost() const {
  double total = checking_cost(plan_.dense_output) + checking_cost(plan_.quantized_output);
  for (const TensorInfo& tensor : plan_.dense_output)
    total += pass_cost(element_count(tensor.shape));
  return total;
}

TensorSink Output::begin() {
  job_.log.begin("writing dense tensors");
  side_files_.copy_to(folder_.staging());
  std::vector<TensorInfo> tensors = plan_.dense_output;
  tensors.insert(tensors.end(), plan_.quantized_output.begin(), plan_.quantized_output.end());
  CheckpointWriter& writer = writer_.emplace(folder_.staging(), tensors);

  std::vector<Pass<Done>> passes;
  for (const Plan::Copied& copy : plan_.copied) {
    passes.push_back(pass_over(
        job_, source_.checkpoint(), copy.source,
        [&](int64_t offset, const Tensor& piece) { writer.write(copy.name, offset, piece); }));
  }
  for (const Plan::Decoded& matrix : plan_.decoded) {
    const Slice& slice = matrix.source;
    passes.push_back(
        {slice.rows(), slice.columns(), slice.slab_unit(), [&](int64_t begin, int64_t end) {
           const Tensor rows = slice.read(job_.backend, *source_.weights, begin, end);
           writer.write(matrix.name, matrix.offset + begin * rows.row_bytes(), rows);
           return Done{};
         }});
  }
  run_passes(job_.log, passes);
  return [&writer](const std::string& name, int64_t offset, const Tensor& part) {
    writer.write(name, offset, part);
  };
}

// The disk is still catching up while the files are checked, so they are synced afterwards.
Source Output::read_back() {
  job_.log.begin("checking the output");
  Source written(Checkpoint(folder_.staging(), plan_.config));
  check_values(job_, written.checkpoint());
  writer_->finish();
  return written;
}

void Output::publish(const Json& settings) { folder_.publish(plan_.config, settings); }

int64_t bytes_of(const std::vector<TensorInfo>& tensors) {
  int64_t total = 0;
  for (const TensorInfo& tensor : tensors) total += tensor.bytes();
  return total;
}

void check_values(Job& job, const Checkpoint& checkpoint) {
  const std::vector<TensorInfo> tensors = checkpoint.tensors();
  std::vector<Pass<Done>> passes;
  for (const TensorInfo& tensor : tensors) {
    if (!must_be_finite(tensor)) continue;
    passes.push_back(pass_over(job, checkpoint, tensor, [](int64_t, const Tensor&) {}));
  }
  run_passes(job.log, passes);
}

double checking_cost(const std::vector<TensorInfo>& tensors) {
  double total = 0;
  for (const TensorInfo& tensor : tensors) {
    if (must_be_finite(tensor)) total += pass_cost(element_count(tensor.shape));
  }
  return total;
}

}  // namespace burnish
