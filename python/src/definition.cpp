#include "definition.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/dtype.h"
#include "base/error.h"

namespace fusible::python {

ModelInfo read(const Source& source, const Options& options) {
  const auto* path = std::get_if<std::filesystem::path>(&source);
  return path != nullptr ? inspect(*path, options) : inspect(*std::get<const Definition*>(source), options);
}

void bind_definition(nb::module_& module) {
  using Names = std::vector<std::string>;
  nb::class_<Definition>(module, "Definition")
      .def(nb::init<>())
      .def("add_input",
           [](Definition& self, const std::string& name, const std::string& dtype,
              const decltype(Definition::Input::shape)& shape) {
             const std::optional<DType> found = find_dtype(dtype);
             if (!found) fail("input '{}' has the type {}, which is not supported", name, dtype);
             self.inputs.push_back({name, *found, shape});
           })
      .def("add_constant",
           [](Definition& self, const std::string& name, const Tensor& value) { self.constants[name] = value; })
      .def("add_weight",
           [](Definition& self, const std::string& name, const Tensor& value) { self.weights[name] = value; })
      .def("add_node",
           [](Definition& self, const std::string& op, const std::string& name, const Names& inputs,
              const Names& outputs, const std::map<std::string, Definition::Attribute>& attributes) {
             self.nodes.push_back({op, name, inputs, outputs, attributes});
           })
      .def("check",
           [](const Definition& self) {
             return nb::cpp_function(
                 [model = inspect(self)](const NamedShapes& shapes) { return takes_shapes(model, shapes); });
           })
      .def("add_output", [](Definition& self, const std::string& name) { self.outputs.push_back(name); });
}

}  // namespace fusible::python
