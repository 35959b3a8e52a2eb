#include "dlpack.h"

#include "base/dtype.h"

namespace fusible::python {
namespace {

nb::dlpack::dtype_code code_of(DType dtype) {
  using enum nb::dlpack::dtype_code;
  if (dtype == DType::kBool) return Bool;
  if (dtype == DType::kBF16) return Bfloat;
  // DLPack's numbers for these.
  if (dtype == DType::kE4M3) return nb::dlpack::dtype_code{10};
  if (dtype == DType::kE5M2) return nb::dlpack::dtype_code{12};
  if (dtype == DType::kE4M3Fnuz) return nb::dlpack::dtype_code{11};
  if (dtype == DType::kE5M2Fnuz) return nb::dlpack::dtype_code{13};
  if (dtype == DType::kE8M0) return nb::dlpack::dtype_code{14};
  if (is_float(dtype)) return Float;
  return is_signed_integer(dtype) ? Int : UInt;
}

}  // namespace

const ExchangeApi* find_exchange_api(nb::handle object) {
  static const nb::handle kName = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(object.type(), kName, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  while (api != nullptr && api->version.major != 1) api = api->older;
  return api;
}

nb::dlpack::dtype to_dlpack(DType dtype) {
  if (is_packed(dtype)) dtype = DType::kU8;  // DLPack's own 2-bit and 4-bit types are packed.
  return {static_cast<std::uint8_t>(code_of(dtype)), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

nb::dlpack::device to_dlpack(Device device) {
  return {device.kind == Device::Kind::kCpu ? nb::device::cpu::value : nb::device::cuda::value, device.index};
}

std::optional<DType> from_dlpack(nb::dlpack::dtype dtype) {
  for (int i = 0; i <= static_cast<int>(DType::kF64); ++i) {
    const auto ours = static_cast<DType>(i);
    if (!is_packed(ours) && to_dlpack(ours) == dtype) return ours;
  }
  return std::nullopt;
}

std::optional<Device> from_dlpack(nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device{};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device{.kind = Device::Kind::kCuda, .index = device.device_id};
    default:
      return std::nullopt;
  }
}

}  // namespace fusible::python
