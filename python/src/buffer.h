// The general way to call an engine: arrays of any kind as fusible's tensors, and a run that waits for its result.
#pragma once

#include <string_view>
#include <vector>

#include "dlpack.h"
#include "fusible/engine.h"

namespace fusible::python {

using ConstBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// Shares the bytes of a dense NumPy array, whose type NumPy may not be able to describe through DLPack.
Tensor borrow_bytes(const ConstBytes& bytes, std::string_view dtype, const Shape& shape);
/// Shares a DLPack producer's memory, or a dense copy of it. Work on CUDA's default stream sees its values.
Tensor borrow_dlpack(nb::handle producer);

nb::ndarray<nb::numpy, std::uint8_t> share_bytes(const Tensor& tensor);
nb::ndarray<nb::array_api> share_dlpack(const Tensor& tensor);

/// The outputs in the model's order: on the engine's device if `keep_on_device`, else on the host. Needs no GIL.
std::vector<Tensor> run_and_wait(const Engine& engine, const NamedTensors& inputs, bool keep_on_device);

}  // namespace fusible::python
