#include "reports.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/file.h"
#include "fusible/fusible.h"

namespace fusible::python {
namespace {

namespace nb = nanobind;

// All these forms are UTF-8, whatever a model's names are.
template <class Report>
nb::class_<Report> bind_report(nb::module_& module, const char* name) {
  return nb::class_<Report>(module, name)
      .def("to_json", [](const Report& report) { return to_json(report); })
      .def("to_text", [](const Report& report) { return to_text(report); })
      .def("to_html", [](const Report& report) { return to_html(report); });
}

}  // namespace

void bind_reports(nb::module_& module) {
  bind_report<PlanReport>(module, "Plan").def("to_trace", to_trace);
  bind_report<Comparison>(module, "Comparison");
  bind_report<Verification>(module, "Verification").def_ro("passed", &Verification::passed);
  nb::class_<Sweep>(module, "Sweep").def(nb::init<std::string, std::vector<std::int64_t>>());
  nb::class_<Contender>(module, "Contender").def(nb::init<std::string, PlanReport>());
  module.def("compare", compare);
  module.def("can_run_on_gpu", can_run_on_gpu);
  module.def("read_profiles", read_profiles);
  module.def("read_profile", read_profile);
  module.def("write_text", [](const std::filesystem::path& path, const std::string& text) {
    replace_file(path, std::array{std::string_view(text)});
  });
}

}  // namespace fusible::python
