// Turns the ops of quantization into maps, which then fuse like any others.
#pragma once

#include "passes/rewriter.h"

namespace fusible {

struct QuantizationOptions {
  /// Whether products must get their operands dequantized and rounded, just as the model has them.
  bool keeps_roundings = false;
  /// Whether attention's probabilities may skip their quantization, which is what keeps its kernel from running it.
  bool frees_probabilities = false;
  /// Whether products may take E4M3 operands. Otherwise they get the same values in 16 bits.
  bool has_fp8 = true;
  /// Whether NVFP4 goes to a library, which takes one scale for a whole product.
  bool has_fp4 = false;
};

/// Whether it has an op of quantization.
bool is_quantized(const Graph& graph);

/// A product by quantized weights multiplies codes, or codes times block scales, which 16 bits hold exactly.
/// The scales that are the same along its depth come after the sum.
Graph lower_quantization(const Graph& graph, RemovalLog& log, const QuantizationOptions& options);

}  // namespace fusible
