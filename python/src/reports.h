#pragma once

#include <nanobind/nanobind.h>

namespace fusible::python {

/// Plans, profiles, comparisons and verifications.
void bind_reports(nanobind::module_& module);

}  // namespace fusible::python
