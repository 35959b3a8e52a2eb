#include "fusible/stateful.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "engine/state.h"

namespace fusible {
namespace {

const TensorInfo& find_info(std::span<const TensorInfo> infos, const std::string& name, std::string_view kind) {
  const auto found = std::ranges::find(infos, name, &TensorInfo::name);
  require(found != infos.end(), "the model has no {0} '{1}'; its {0}s are '{2}'", kind, name,
          fmt::join(infos | std::views::transform(&TensorInfo::name), "', '"));
  return *found;
}

}  // namespace

StatefulContext::StatefulContext(Engine engine, std::map<std::string, std::string> feeds)
    : engine_(std::move(engine)), feeds_(std::move(feeds)), context_(engine_) {
  std::set<std::string> fed;
  for (const auto& [output, input] : feeds_) {
    const DType given = find_info(engine_.outputs(), output, "output").dtype;
    const DType taken = find_info(engine_.inputs(), input, "input").dtype;
    require(given == taken, "output '{}' is {}, and cannot feed input '{}', which is {}", output, name_of(given), input,
            name_of(taken));
    require(fed.insert(input).second, "input '{}' is fed by two outputs", input);
  }
}

// Sizes that the given inputs do not decide are the usual ones.
void StatefulContext::add_zero_states(NamedTensors& inputs) const {
  NamedShapes given;
  for (const auto& [name, tensor] : inputs) given[name] = tensor.shape;
  const std::vector<Shape> shapes = engine_.complete_shapes(given);
  for (std::size_t i = 0; const TensorInfo& info : engine_.inputs()) {
    const Shape& shape = shapes[i++];
    if (given.contains(info.name) || std::ranges::count(feeds_ | std::views::values, info.name) == 0) continue;
    const Tensor zeros = inputs[info.name] = Tensor::allocate(info.dtype, shape);
    std::fill_n(zeros.as<char>(), zeros.bytes(), 0);
  }
}

NamedTensors StatefulContext::run(NamedTensors inputs, const NamedTensors& out, Engine::Results results) {
  inputs.insert(state_.begin(), state_.end());
  if (state_.size() < feeds_.size()) add_zero_states(inputs);
  for (const auto& [name, tensor] : out) find_info(engine_.outputs(), name, "output");
  const std::vector<Tensor> produced = context_.run(order_inputs(engine_.inputs(), inputs));
  NamedTensors outputs;
  NamedTensors state;
  for (std::size_t i = 0; const TensorInfo& info : engine_.outputs()) {
    const Tensor& tensor = produced[i++];
    const auto feed = feeds_.find(info.name);
    if (feed != feeds_.end()) state[feed->second] = tensor;
    if (feed != feeds_.end() && !out.contains(info.name)) continue;
    outputs[info.name] =
        out.contains(info.name) ? out.at(info.name) : allocate_result(engine_, tensor.dtype, tensor.shape, results);
    in_context(fmt::format("output '{}'", info.name), [&] { engine_.copy(tensor, outputs[info.name]); });
  }
  context_.synchronize();
  state_ = std::move(state);
  return outputs;
}

NamedTensors StatefulContext::state() const {
  NamedTensors copies;
  for (const auto& [name, tensor] : state_) copies[name] = copy_to_host(backend_of(engine_), tensor, nullptr);
  return copies;
}

}  // namespace fusible
