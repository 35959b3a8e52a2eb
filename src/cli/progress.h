// What the commands say on standard error.
#pragma once

#include <string_view>

namespace fusible::cli {

/// Prints a line that stays.
void say(std::string_view line);

/// On a terminal: shows what is being done and for how long, in one line that replaces itself. Work that ends within
/// half a second shows nothing.
void show_progress(std::string_view doing);
/// Removes that line.
void end_progress();

}  // namespace fusible::cli
