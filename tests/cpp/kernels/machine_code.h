#pragma once

#include <string>
#include <vector>

namespace fusible {

/// Whether the build found NVIDIA's disassembler.
bool can_disassemble();

/// The instructions that touch the sums of a `wgmma` before it has been waited for, taken in the order of the code.
std::vector<std::string> find_early_reads(const std::string& cubin);

}  // namespace fusible
