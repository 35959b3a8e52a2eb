#include "ops/ops.h"

#include "ops/op_list.h"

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

template <class... Ops>
Graph parse_with(const GraphText& text, ops::OpList<Ops...>) {
  return parse_graph(text, read_op<Ops...>);
}

}  // namespace

Graph parse_graph(const GraphText& text) { return parse_with(text, ops::AllOps{}); }

}  // namespace fusible
