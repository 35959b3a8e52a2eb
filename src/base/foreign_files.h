#pragma once

#include <optional>
#include <string_view>

namespace fusible {

/// What a file that users mistake for a model is, by its first bytes, and what to do about it: "a Git LFS pointer;
/// ...".
std::optional<std::string_view> identify_foreign_file(std::string_view bytes);

/// Unlike the others, it can be told from raw weights.
bool is_lfs_pointer(std::string_view bytes);

}  // namespace fusible
