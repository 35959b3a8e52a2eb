// The types of all ops, for code that does one thing with whichever it meets.
#pragma once

#include "ops/ops.h"
#include "ops/quantization.h"

namespace fusible::ops {

template <class... Ops>
struct OpList {};

using AllOps = OpList<Input, Constant, SizeList, Iota, Reshape, Transpose, Slice, Expand, Concat, Gather, Map, Reduce,
                      MatMul, Quantize, Dequantize, Unpack, Attention, Recurrence, Pad, Windows, Accumulate, Sort,
                      Scatter, Measure, Branch, Loop>;

}  // namespace fusible::ops
