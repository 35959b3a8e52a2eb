// Models that the PyTorch front end hands over in memory.
#pragma once

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/variant.h>

#include "dlpack.h"
#include "fusible/definition.h"

namespace fusible::python {

/// What the package passes for a model.
using Source = std::variant<std::filesystem::path, const Definition*>;

ModelInfo read(const Source& source, const Options& options);

void bind_definition(nb::module_& module);

}  // namespace fusible::python
