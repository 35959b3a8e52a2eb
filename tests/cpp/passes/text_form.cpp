#include "passes/text_form.h"

#include <array>

#include "ops/ops.h"

namespace fusible {
namespace {

Tensor alternating(double value, Shape shape) {
  Tensor tensor = Tensor::allocate(DType::kF32, std::move(shape));
  for (int64_t i = 0; i < tensor.count(); ++i) write_element(tensor, i, i % 2 == 0 ? value : -value);
  return tensor;
}

std::string name_of(const Access& access, const FusedModel& model) {
  if (access.buffer < 0) return "_";
  const Buffer& buffer = model.buffers[access.buffer];
  std::string name = std::array{"in", "out", "w", "d", "t"}.at(static_cast<std::size_t>(buffer.role));
  if (buffer.role == Buffer::Role::kInput || buffer.role == Buffer::Role::kOutput) name += std::to_string(buffer.index);
  return access.dtype == DType::kF32 ? name : fmt::format("{}:{}", name, short_name(access.dtype));
}

}  // namespace

Graph graph_of(std::string body) {
  for (const auto& [word, program] : std::initializer_list<std::pair<std::string_view, std::string_view>>{
           {"TANH", "program={v0 = input f32 0; v1 = tanh v0; yield v1}"},
           {"ADD", "program={v0 = input f32 0; v1 = input f32 1; v2 = add v0 v1; yield v2}"},
           {"TIMES", "program={v0 = input f32 0; v1 = input f32 1; v2 = multiply v0 v1; yield v2}"}}) {
    for (std::size_t at = 0; (at = body.find(word)) != std::string::npos;) body.replace(at, word.size(), program);
  }
  return parse_graph({R"(graph symbols=["batch", "steps"] {)" + body + "}",
                      {alternating(0, {}), alternating(1, {}), alternating(3, {8, 8})}});
}

std::vector<std::string> outline(const FusedModel& model) {
  std::vector<std::string> lines;
  for (const Region& region : model.regions) {
    std::string line = region.as<anchor::Product>()      ? "product"
                       : region.as<anchor::Recurrence>() ? "recurrence"
                       : region.as<anchor::PackRows>()   ? "pack"
                       : region.as<anchor::Attention>()  ? "attention"
                       : region.program.reduces_rows()   ? "reduce"
                       : region.as<anchor::Gather>()     ? "gather"
                       : region.program.is_identity()    ? "copy"
                                                         : "map";
    for (const Access* read : region.reads()) line += " " + name_of(*read, model);
    line += " ->";
    for (const Access& store : region.stores) line += " " + name_of(store, model);
    lines.push_back(line);
  }
  return lines;
}

}  // namespace fusible
