#pragma once

#include <filesystem>

namespace fusible {

/// Where the environment says that the cache is. Refuses a folder that is not private to the user.
std::filesystem::path find_cache_folder();
/// The same, but it makes the folder, and refuses one that cannot be written.
std::filesystem::path make_cache_folder();

}  // namespace fusible
