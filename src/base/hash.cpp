#include "base/hash.h"

#include <fmt/core.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fusible {

std::string hash_of(std::span<const std::string_view> pieces) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (const std::string_view piece : pieces) XXH3_128bits_update(&state, piece.data(), piece.size());
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace fusible
