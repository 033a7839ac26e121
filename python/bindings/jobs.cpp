// The functions that `oneshot` calls. The calling Python process answers the requests that would
// otherwise go to the companion program.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/text.h"
#include "bindings.h"
#include "burnish/compress.h"
#include "burnish/convert.h"
#include "commands/copy_model.h"
#include "data/companion.h"

namespace burnish {
namespace {

namespace nb = nanobind;

// Returns a Runtime whose callbacks go to `host`, which must outlive it. Every callback also checks
// for Ctrl-C.
Runtime runtime_for(nb::handle host) {
  const auto call = [host](const char* method, const auto&... arguments) {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const nb::object result = host.attr(method)(arguments...);
    return result.is_none() ? std::string() : nb::cast<std::string>(result);
  };
  Runtime runtime{nb::cast<int>(host.attr("threads")), nb::cast<std::string>(host.attr("device"))};
  if (const auto memory = nb::cast<std::string>(host.attr("memory")); !memory.empty())
    runtime.memory = parse_byte_size(memory, "--memory");
  // A name from a file need not be UTF-8.
  runtime.on_log = [call](LogLevel level, std::string_view message) {
    call("log", static_cast<int>(level), std::vector<uint8_t>(message.begin(), message.end()));
  };
  runtime.on_progress = [call](double fraction, std::string_view activity) {
    call("progress", fraction, activity);
  };
  runtime.companion = std::make_shared<CompanionChannel>();
  runtime.companion->answer = [call](const std::string& request) {
    return call("answer", request);
  };
  runtime.companion->processor_folder = nb::cast<std::string>(host.attr("processor_folder"));
  return runtime;
}

// Wraps a core function so that it takes the host as its first argument and releases the GIL.
template <typename... Arguments, typename Function>
auto hosted(Function function) {
  return [function](nb::handle host, const Arguments&... arguments) {
    const Runtime runtime = runtime_for(host);
    const nb::gil_scoped_release released;
    return function(arguments..., runtime);
  };
}

void decode(const fs::path& model, const fs::path& output, const Runtime& runtime) {
  convert({.model = model, .output = output, .to = "dense", .overwrite = true}, runtime);
}

}  // namespace

void define_jobs(nb::module_& module) {
  nb::class_<DatasetOptions>(module, "DatasetOptions")
      .def_rw("split", &DatasetOptions::split)
      .def_rw("subset", &DatasetOptions::subset)
      .def_rw("text_column", &DatasetOptions::text_column)
      .def_rw("dvc_repository", &DatasetOptions::dvc_repository)
      .def_rw("streaming", &DatasetOptions::streaming)
      .def_rw("concatenate", &DatasetOptions::concatenate);
  nb::class_<CompressOptions>(module, "CompressOptions")
      .def(nb::init<>())
      .def_rw("model", &CompressOptions::model)
      .def_rw("adapter", &CompressOptions::adapter)
      .def_rw("output", &CompressOptions::output)
      .def_rw("overwrite", &CompressOptions::overwrite)
      .def_rw("recipe", &CompressOptions::recipe)
      .def_rw("fit", &CompressOptions::fit)
      .def_rw("dataset", &CompressOptions::dataset)
      .def_rw("reading", &CompressOptions::reading)
      .def_rw("samples", &CompressOptions::samples, nb::arg().none())
      .def_rw("seq_len", &CompressOptions::seq_len, nb::arg().none())
      .def_rw("eval_samples", &CompressOptions::eval_samples)
      .def_rw("seed", &CompressOptions::seed)
      .def_rw("runtime", &CompressOptions::runtime)
      .def_rw("mtp", &CompressOptions::mtp)
      .def_rw("keep_quantized", &CompressOptions::keep_quantized)
      .def_rw("expert_tokens", &CompressOptions::expert_tokens)
      .def_rw("config", &CompressOptions::config)
      .def_rw("steps", &CompressOptions::steps, nb::arg().none())
      .def_rw("teacher", &CompressOptions::teacher)
      .def_rw("max_kl", &CompressOptions::max_kl, nb::arg().none());
  nb::class_<Evaluation>(module, "Evaluation")
      .def_ro("perplexity", &Evaluation::perplexity)
      .def_ro("kl", &Evaluation::kl)
      .def_ro("verdict", &Evaluation::verdict)
      .def_ro("verdict_text", &Evaluation::verdict_text);
  nb::class_<RuntimeSupport>(module, "RuntimeSupport")
      .def_ro("name", &RuntimeSupport::name)
      .def_ro("status", &RuntimeSupport::status);
  nb::class_<CompressResult>(module, "CompressResult")
      .def_ro("input_bytes", &CompressResult::input_bytes)
      .def_ro("output_bytes", &CompressResult::output_bytes)
      .def_ro("calibration_tokens", &CompressResult::calibration_tokens)
      .def_ro("quantized_layers", &CompressResult::quantized_layers)
      .def_ro("sparse_layers", &CompressResult::sparse_layers)
      .def_ro("evaluation", &CompressResult::evaluation)
      .def_ro("runtimes", &CompressResult::runtimes)
      .def_ro("warnings", &CompressResult::warnings);
  module.def("compress", hosted<CompressOptions>(compress));
  module.def("decode", hosted<fs::path, fs::path>(decode));
  module.def("copy_model", hosted<fs::path, fs::path, std::string>(copy_model));
  module.def("require_writable", hosted<std::string, std::string, fs::path>(require_writable));
  module.def("require_not_source", hosted<fs::path, fs::path>(require_not_source));
  module.def("copy_side_files", hosted<std::string, std::string, fs::path>(copy_side_files));
  module.def("download_model", hosted<std::string, std::string>(download_model));
}

}  // namespace burnish
