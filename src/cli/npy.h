// NumPy's files. bfloat16 is the untyped "V2", as NumPy saves it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "fusible/tensor.h"

namespace fusible::cli {

/// Copies the array out of an .npy file's bytes, in row-major order and this machine's byte order.
Tensor parse_npy(std::string_view bytes);
/// What precedes the tensor's bytes in an .npy file.
std::string npy_header(const Tensor& tensor);

Tensor read_npy(const std::filesystem::path& path);
NamedTensors read_npz(const std::filesystem::path& path);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace fusible::cli
