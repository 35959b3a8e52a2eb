// NumPy's files. bfloat16 is the untyped "V2", as NumPy saves it.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "fusible/tensor.h"

namespace fusible::cli {

/// Fills its argument with the next bytes of a file.
using ReadBytes = std::function<void(std::span<char>)>;
/// Sees an array's name, type and shape before its elements are unpacked, and may refuse it.
using CheckArray = std::function<void(const std::string& name, const Tensor& without_data)>;

/// The array in an .npy file of `size` bytes, in row-major order and this machine's byte order.
Tensor parse_npy(std::size_t size, const ReadBytes& read, const std::function<void(const Tensor&)>& check = {});
/// What precedes the tensor's bytes in an .npy file.
std::string npy_header(const Tensor& tensor);

Tensor read_npy(const std::filesystem::path& path);
NamedTensors read_npz(const std::filesystem::path& path, const CheckArray& check);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace fusible::cli
