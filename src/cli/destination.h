#pragma once

#include <filesystem>

namespace fusible::cli {

/// Refuses, before any slow work, to write `file` where it has no folder or would replace `source`.
/// An empty `file` stands for none.
void check_destination(const std::filesystem::path& file, const std::filesystem::path& source);

}  // namespace fusible::cli
