#include "numpy.h"

#include <nanobind/stl/string.h>

#include <memory>

#include "base/dtype.h"
#include "buffer.h"

namespace fusible::python {
namespace {

// The letters of Python's `struct`, with no mark of a byte order.
std::optional<DType> find_plain_dtype(std::string_view format) {
  static_assert(sizeof(long) == sizeof(std::int64_t));
  using enum DType;
  constexpr std::string_view kLetters = "?bBhHiIlLefd";
  constexpr std::array kDTypes{kBool, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kF16, kF32, kF64};
  const std::size_t place = format.size() == 1 ? kLetters.find(format[0]) : std::string_view::npos;
  return place < kDTypes.size() ? std::optional(kDTypes[place]) : std::nullopt;
}

struct HeldBuffer {
  HeldBuffer() = default;
  HeldBuffer(const HeldBuffer&) = delete;
  HeldBuffer& operator=(const HeldBuffer&) = delete;
  ~HeldBuffer() {
    const nb::gil_scoped_acquire acquire;
    PyBuffer_Release(&view);
  }
  Py_buffer view{};
};

std::optional<Tensor> borrow_plain_array(nb::handle value) {
  static const nb::handle kArray = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  if (!value.type().is(kArray)) return std::nullopt;
  auto held = std::make_shared<HeldBuffer>();
  const Py_buffer& view = held->view;
  if (PyObject_GetBuffer(value.ptr(), &held->view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const auto dtype = find_plain_dtype(view.format);
  if (!dtype || reinterpret_cast<std::uintptr_t>(view.buf) % size_of(*dtype) != 0) return std::nullopt;
  return Tensor{*dtype, {view.shape, view.shape + view.ndim}, view.buf, Device{}, std::move(held)};
}

}  // namespace

std::optional<NamedTensors> borrow_plain_arrays(const nb::dict& values) {
  NamedTensors tensors;
  for (const auto& [key, value] : values) {
    auto tensor = borrow_plain_array(value);
    std::string name;
    if (!tensor || !nb::try_cast(key, name)) return std::nullopt;
    tensors.emplace(std::move(name), std::move(*tensor));
  }
  return tensors;
}

nb::object share_plain_array(const Tensor& tensor) {
  if (tensor.device != Device{} || is_code(tensor.dtype) || tensor.dtype == DType::kBF16) return nb::none();
  return nb::ndarray<nb::numpy>(share_dlpack(tensor)).cast();
}

}  // namespace fusible::python
