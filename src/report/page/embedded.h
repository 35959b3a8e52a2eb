#pragma once

#include <string_view>

namespace fusible {

/// The text of a file in this folder.
std::string_view page_file(std::string_view path);

}  // namespace fusible
