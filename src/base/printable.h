#pragma once

#include <string>
#include <string_view>

namespace fusible {

/// Escapes control characters and stray bytes. Names come from the model, and must not be able to drive the terminal.
std::string printable(std::string_view text);

}  // namespace fusible
