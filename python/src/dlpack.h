// The parts of DLPack 1.3 that nanobind does not declare, and its types and devices in fusible's terms.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>

#include "fusible/tensor.h"

namespace fusible::python {

namespace nb = nanobind;

/// DLPackVersion.
struct Version {
  std::uint32_t major, minor;
};

/// DLManagedTensorVersioned.
struct ManagedTensor {
  Version version;
  void* manager;
  void (*deleter)(ManagedTensor* self);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

/// DLPackExchangeAPI: a framework's table of C functions. None synchronises, and each returns 0 on success.
/// Only `allocate` may be called without the GIL; the others report a failure as a Python exception.
struct ExchangeApi {
  using SetError = void (*)(void* context, const char* kind, const char* message);

  Version version;
  const ExchangeApi* older;
  int (*allocate)(nb::dlpack::dltensor* prototype, ManagedTensor** out, void* error_context, SetError set_error);
  int (*share)(void* object, ManagedTensor** out);
  /// Takes ownership of `tensor`.
  int (*wrap)(ManagedTensor* tensor, void** object);
  /// Optional. The shape and strides stay the object's own.
  int (*view)(void* object, nb::dlpack::dltensor* out);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** stream);
};

/// The table of the object's type, or null if it has none of major version 1.
const ExchangeApi* find_exchange_api(nb::handle object);

nb::dlpack::dtype to_dlpack(DType dtype);
nb::dlpack::device to_dlpack(Device device);
std::optional<DType> from_dlpack(nb::dlpack::dtype dtype);
std::optional<Device> from_dlpack(nb::dlpack::device device);

}  // namespace fusible::python
