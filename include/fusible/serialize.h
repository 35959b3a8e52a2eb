// Engine files in memory, for sending an engine to another process.
#pragma once

#include <string>
#include <string_view>

#include "fusible/engine.h"

namespace fusible {

/// The bytes that `Engine::save` would write.
FUSIBLE_API std::string serialize(const Engine& engine);
/// As `load`, from a copy of the bytes.
FUSIBLE_API Engine deserialize(std::string_view bytes, const Options& options = {});

}  // namespace fusible
