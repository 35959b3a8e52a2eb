#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace fusible {

constexpr std::size_t kHashSize = 32;

/// XXH3-128 of the pieces joined, as `kHashSize` hexadecimal digits. It finds accidents, not forgeries.
std::string hash_of(std::span<const std::string_view> pieces);

inline std::string hash_of(std::string_view bytes) { return hash_of({&bytes, 1}); }

}  // namespace fusible
