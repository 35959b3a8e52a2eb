// Finds the 4-bit codes and the block scales that a product's 16-bit operand was multiplied out of.
#pragma once

#include <optional>

#include "passes/region.h"

namespace fusible {

/// Instructions of a program.
struct CodeAndScale {
  int code, scale;
};

/// For a value that is an E2M1 code times an E4M3 scale, or an INT4 code times any.
std::optional<CodeAndScale> match_block_scaled(const Program& program, int value);

/// Both are views over [N, K].
struct BlockScaledWeights {
  Access codes, scales;
};

/// For a product's weights b[1, N, K], if each 16 of NVFP4 along K share a scale, or each 32 of INT4. It appends the
/// regions that store the two at load.
std::optional<BlockScaledWeights> split_weights(FusedModel& model, const Access& weights);

/// Removes the regions at load whose results are in no buffer that is `used`.
void drop_unused_constants(std::vector<Region>& load_regions, std::vector<bool> used);

}  // namespace fusible
