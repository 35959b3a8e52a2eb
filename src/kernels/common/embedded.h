#pragma once

#include <string_view>

namespace fusible {

/// The text of a .cuh file, by its path under src/kernels. cmake/kernels.cmake generates the definition.
std::string_view kernel_file(std::string_view path);

}  // namespace fusible
