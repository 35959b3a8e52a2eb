#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/native_fp4.h"
#include "plan/select.h"

namespace fusible {

/// A model after all passes, for any sizes. Only the choice of kernels is left.
struct LoweredModel {
  Target target;
  std::vector<Buffer> buffers;
  /// They compute the derived constants.
  std::vector<Region> load_regions;
  /// For each region that runs in a call, the ways to divide it.
  std::vector<std::vector<Decomposition>> call_regions;
  /// Why a node of the model is in no step of a call, by its name.
  std::map<std::string, std::string> removed;
  /// What the regions were made from. `Buffer::contents` refers to it.
  Graph fused_graph{};
  int64_t parameters = 0;

  /// Whether a call reads the buffer or writes it.
  std::vector<bool> buffers_in_calls() const;
};

/// `rounds_as_gpu` gives the CPU's products the operands that they have on a GPU. `fp4` and its note are for
/// `use_fp4_cores`.
LoweredModel lower(const Graph& graph, Precision precision, const Target& target, bool rounds_as_gpu = false,
                   NativeFp4 fp4 = NativeFp4::kFused, const std::string& fp4_note = {});

}  // namespace fusible
