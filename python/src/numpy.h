// NumPy's plain arrays without any Python in between, which would take longer than a streaming model runs.
#pragma once

#include <optional>

#include "dlpack.h"
#include "fusible/engine.h"

namespace fusible::python {

/// Shares the memory of all values. Nothing unless each is a dense, aligned array of one of C's own types.
std::optional<NamedTensors> borrow_plain_arrays(const nb::dict& values);

/// For a tensor on the host. None unless it has one of C's own types.
nb::object share_plain_array(const Tensor& tensor);

}  // namespace fusible::python
