#include "ops/ops.h"

#include "ops/quantization.h"

namespace fusible {
namespace {

template <class First, class... Rest>
Op read_op(std::string_view name, TextReader& reader) {
  if (name == First::kName) {
    First op;
    op.attributes(reader);
    return op;
  }
  if constexpr (sizeof...(Rest) > 0) return read_op<Rest...>(name, reader);
  fail("unknown op '{}'", name);
}

}  // namespace

Graph parse_graph(const GraphText& text) {
  using namespace ops;  // NOLINT(google-build-using-namespace)
  return parse_graph(text, read_op<Input, Constant, SizeList, Iota, Reshape, Transpose, Slice, Expand, Concat, Gather,
                                   Map, Reduce, MatMul, Quantize, Dequantize, Unpack, Attention, Recurrence, Pad,
                                   Windows, Accumulate, Sort, Scatter, Measure, Branch, Loop>);
}

}  // namespace fusible
