// fusible._core. The package wraps it; python/fusible/_core.pyi has its types.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <chrono>
#include <utility>

#include "buffer.h"
#include "definition.h"
#include "direct.h"
#include "fusible/fusible.h"
#include "numpy.h"
#include "reports.h"

namespace fusible::python {
namespace {

using Path = std::filesystem::path;
using Ranges = std::map<std::string, std::tuple<Shape, Shape, Shape>>;

/// A model's names, and so the messages that quote them, need not be UTF-8.
nb::str to_python(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

/// Lines from any thread, kept until they can be raised as Python warnings.
class Warnings {
 public:
  void add(std::string_view line) {
    const std::scoped_lock lock(mutex_);
    lines_.emplace_back(line);
  }

  void raise() {
    constexpr int kCallerOfPackage = 2;
    for (const std::string& line : take()) {
      if (PyErr_WarnEx(PyExc_UserWarning, to_python(line).c_str(), kCallerOfPackage) != 0) throw nb::python_error();
    }
  }

 private:
  std::vector<std::string> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(lines_, {});
  }

  std::mutex mutex_;
  std::vector<std::string> lines_;
};

/// Options, with the place where their warnings collect.
struct Settings {
  Settings(std::string device, const std::optional<std::string>& target, const std::optional<std::string>& precision,
           const Ranges& shapes) {
    options.device = std::move(device);
    options.target = target.value_or("");
    if (precision) options.precision = parse_precision(*precision);
    for (const auto& [name, range] : shapes) {
      options.shapes[name] = {std::get<0>(range), std::get<1>(range), std::get<2>(range)};
    }
    options.warn = [warnings = warnings](std::string_view line) { warnings->add(line); };
  }

  Options options;
  std::shared_ptr<Warnings> warnings = std::make_shared<Warnings>();
};

/// Lets Ctrl-C, and any other signal whose handler raises, end a call that has let go of the GIL.
void run_signal_handlers() {
  // Taking the GIL may wait for another thread's whole turn.
  constexpr std::chrono::milliseconds kPeriod{100};
  thread_local std::chrono::steady_clock::time_point last;
  const auto now = std::chrono::steady_clock::now();
  if (now - last < kPeriod) return;
  last = now;
  if (gettid() != getpid()) return;  // Python runs handlers in its main thread alone.
  const nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

template <class Work>
auto without_gil(Warnings& warnings, const Work& work) {
  auto result = [&] {
    const nb::gil_scoped_release release;
    return work();
  }();
  warnings.raise();
  return result;
}

struct PythonEngine {
  PythonEngine(const Source& model, const Settings& settings, bool engine_file_only)
      : PythonEngine(settings.warnings, settings.options.device, [&, &options = settings.options] {
          return engine_file_only ? load(std::get<Path>(model), options) : compile(read(model, options), options);
        }) {}
  PythonEngine(std::shared_ptr<Warnings> collected, std::string device, const std::function<Engine()>& build)
      : warnings(std::move(collected)),
        asked_device(std::move(device)),
        engine(without_gil(*warnings, build)),
        direct(engine) {}

  std::shared_ptr<Warnings> warnings;
  /// A copy in another process asks for the same, so that "auto" finds that machine's GPU.
  std::string asked_device;
  Engine engine;
  DirectCaller direct;
};

nb::list describe(const std::vector<TensorInfo>& tensors) {
  nb::list rows;
  for (const TensorInfo& tensor : tensors) {
    rows.append(
        nb::make_tuple(to_python(tensor.name), name_of(tensor.dtype), tensor.shape, to_python(tensor.shape_text)));
  }
  return rows;
}

std::vector<std::tuple<std::string, Tensor>> reference_in_order(const Path& path, const NamedTensors& inputs) {
  const NamedTensors named = evaluate_reference(path, inputs);
  std::vector<std::tuple<std::string, Tensor>> outputs;
  for (const TensorInfo& output : inspect(path).outputs) outputs.emplace_back(output.name, named.at(output.name));
  return outputs;
}

void bind_error(nb::module_& module) {
  const nb::object type = nb::steal(PyErr_NewExceptionWithDoc(
      "fusible.Error", "Every refusal and failure. The message names the cause.", PyExc_RuntimeError, nullptr));
  module.attr("Error") = type;
  const auto translate = [](const std::exception_ptr& exception, void* error_type) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      PyErr_SetObject(static_cast<PyObject*>(error_type), to_python(error.what()).ptr());
    } catch (const std::bad_alloc&) {
      PyErr_SetString(static_cast<PyObject*>(error_type), "out of host memory");
    }
  };
  nb::register_exception_translator(translate, type.ptr());
}

void bind_buffer(nb::module_& module) {
  module.def("borrow_plain_arrays", borrow_plain_arrays);
  nb::class_<Tensor>(module, "Buffer")
      .def_static("from_bytes", borrow_bytes)
      .def_static("from_dlpack", borrow_dlpack)
      .def("to_bytes", share_bytes)
      .def("to_plain_array", share_plain_array)
      .def("to_dlpack", share_dlpack)
      .def_ro("shape", &Tensor::shape)
      .def_prop_ro("dtype", [](const Tensor& self) { return name_of(self.dtype); })
      .def_prop_ro("device", [](const Tensor& self) { return name_of(self.device); });
}

void bind_context(nb::module_& module) {
  const auto run = [](StatefulContext& self, NamedTensors inputs, const NamedTensors& out, bool keep_on_device) {
    return self.run(std::move(inputs), out, keep_on_device ? Engine::Results::kOnDevice : Engine::Results::kOnHost);
  };
  nb::class_<StatefulContext>(module, "Context")
      .def("run", run, nb::call_guard<nb::gil_scoped_release>())
      .def("reset", &StatefulContext::reset)
      .def("state", &StatefulContext::state);
}

void bind_engine(nb::module_& module) {
  using Self = PythonEngine;
  nb::class_<Self>(module, "Engine")
      .def(nb::init<const Source&, const Settings&, bool>(), nb::arg("model"), nb::arg("settings"),
           nb::arg("engine_file_only"))
      .def_prop_ro("inputs", [](const Self& self) { return describe(self.engine.inputs()); })
      .def_prop_ro("outputs", [](const Self& self) { return describe(self.engine.outputs()); })
      .def_prop_ro("device", [](const Self& self) { return name_of(self.engine.device()); })
      .def("run_direct",
           [](Self& self, const nb::tuple& inputs) {
             nb::object outputs = self.direct.call(inputs);
             self.warnings->raise();
             return outputs;
           })
      .def("run_and_wait",
           [](Self& self, const NamedTensors& inputs, bool keep_on_device) {
             return without_gil(*self.warnings, [&] { return run_and_wait(self.engine, inputs, keep_on_device); });
           })
      .def("context",
           [](const Self& self, std::map<std::string, std::string> feeds) {
             return StatefulContext(self.engine, std::move(feeds));
           })
      .def("refit",
           [](const Self& self, const NamedTensors& weights) {
             return std::make_unique<Self>(self.warnings, self.asked_device,
                                           [&] { return refit(self.engine, weights); });
           })
      .def("__getstate__",
           [](const Self& self) {
             const std::string bytes = without_gil(*self.warnings, [&] { return serialize(self.engine); });
             return std::tuple(nb::bytes(bytes.data(), bytes.size()), self.asked_device);
           })
      .def("__setstate__",
           [](Self& self, const std::tuple<nb::bytes, std::string>& state) {
             const std::string_view bytes(std::get<0>(state).c_str(), std::get<0>(state).size());
             const Settings settings(std::get<1>(state), {}, {}, {});
             new (&self)
                 Self(settings.warnings, settings.options.device, [&] { return deserialize(bytes, settings.options); });
           })
      .def("synchronize", [](Self& self) { self.direct.synchronize(); })
      .def("plan",
           [](Self& self, const NamedShapes& shapes) {
             return without_gil(*self.warnings, [&] { return self.engine.plan(shapes); });
           })
      .def("random_inputs", [](const Self& self) { return random_inputs(self.engine); })
      .def(
          "verify",
          [](Self& self, const NamedTensors& inputs, std::optional<double> tolerance) {
            return without_gil(*self.warnings, [&] { return verify(self.engine, inputs, tolerance); });
          },
          nb::arg("inputs"), nb::arg("tolerance").none())
      .def("profile",
           [](Self& self, const NamedTensors& inputs, double seconds) {
             return without_gil(*self.warnings,
                                [&] { return profile(self.engine, inputs, {.least_seconds = seconds}); });
           })
      .def(
          "save", [](const Self& self, const Path& path) { self.engine.save(path); },
          nb::call_guard<nb::gil_scoped_release>());
}

void bind(nb::module_& module) {
  // Engines that a program never deletes are no leak worth a message at exit.
  nb::set_leak_warnings(false);
  module.attr("__version__") = version();
  set_interrupt_check(run_signal_handlers);
  bind_error(module);
  bind_buffer(module);
  bind_definition(module);
  nb::class_<Settings>(module, "Settings")
      .def(nb::init<std::string, const std::optional<std::string>&, const std::optional<std::string>&, const Ranges&>(),
           nb::arg("device"), nb::arg("target").none(), nb::arg("precision").none(), nb::arg("shapes"));
  bind_reports(module);
  bind_context(module);
  bind_engine(module);
  module.def("supported_onnx_ops", supported_onnx_ops);
  module.def("explain", [](const Source& model, const Settings& settings) {
    const Options& options = settings.options;
    return without_gil(*settings.warnings, [&] { return explain(read(model, options), options); });
  });
  module.def(
      "make_contender",
      [](const std::string& name, const Source& model, const Settings& settings, std::optional<double> seconds,
         const Sweep& sweep) {
        const Options& options = settings.options;
        const auto timing = seconds ? std::optional(TimingOptions{.least_seconds = *seconds}) : std::nullopt;
        return without_gil(*settings.warnings,
                           [&] { return make_contender(name, read(model, options), options, timing, sweep); });
      },
      nb::arg("name"), nb::arg("model"), nb::arg("settings"), nb::arg("seconds").none(), nb::arg("sweep"));
  module.def("reference", reference_in_order, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace
}  // namespace fusible::python

NB_MODULE(_core, module) { fusible::python::bind(module); }
