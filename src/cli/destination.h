#pragma once

#include <filesystem>
#include <string_view>

namespace fusible::cli {

/// Refuses, before any slow work, to write `file` where it has no folder or would replace `source`.
/// An empty `file` stands for none.
void check_destination(const std::filesystem::path& file, const std::filesystem::path& source);

void write_text(const std::filesystem::path& file, std::string_view text);

}  // namespace fusible::cli
