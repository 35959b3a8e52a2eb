#include "report/stepper.h"

#include <algorithm>

#include "base/scalar.h"
#include "cpu/strided.h"

namespace fusible::report {

Stepper::Stepper(CompiledModel& model, std::span<const Tensor> inputs, const Sizes& sizes)
    : backend_(model.backend()),
      buffers_(model.lowered().buffers),
      loaded_(model.variant_for(sizes)),
      sizes_(sizes),
      addresses_(model.constants()),
      memory_(buffers_.size()) {
  for (std::size_t step = 0; step < loaded_.steps.size(); ++step) {
    for (const Access* access : loaded_.steps[step].region.accesses()) last_uses_[access->buffer] = step;
  }
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i].role != Buffer::Role::kInput) continue;
    const Tensor& input = inputs[buffers_[i].index];
    memory_[i] = backend_.allocate(input.bytes());
    addresses_[i] = memory_[i].get();
    backend_.copy(addresses_[i], input.data, input.bytes(), nullptr);
  }
}

// The parts of a concatenation share a buffer, and differ in where they start.
const std::pair<Value, View>* Stepper::content_of(const Access& store) const {
  if (store.buffer < 0 || store.fp4_blocks != 0) return nullptr;
  const auto& contents = buffers_[store.buffer].contents;
  const auto found =
      std::ranges::find(contents, store.view.offset, [](const auto& content) { return content.second.offset; });
  return found == contents.end() ? nullptr : &*found;
}

std::vector<Value> Stepper::values_of(std::size_t step) const {
  std::vector<Value> values;
  for (const Access& store : loaded_.steps[step].region.stores) {
    if (const auto* content = content_of(store)) values.push_back(content->first);
  }
  return values;
}

Tensor Stepper::fetch(const Access& store, const View& view) const {
  const Tensor whole = Tensor::allocate(store.dtype, {buffers_[store.buffer].elements.evaluate(sizes_)});
  backend_.copy(whole.data, addresses_[store.buffer], whole.bytes(), nullptr);
  backend_.synchronize(nullptr);
  const cpu::Line line(view.axes, sizes_);
  const int64_t start = view.offset.evaluate(sizes_);
  Tensor elements = Tensor::allocate(DType::kF64, {line.size()});
  for (int64_t i = 0; i < line.size(); ++i) {
    const Scalar element = convert(read_element(whole, start + line.offset_of(i)), store.dtype, DType::kF64);
    elements.as<double>()[i] = to_double(element) / store.scale;
  }
  return elements;
}

std::vector<Stepper::Result> Stepper::run_next() {
  const Step& step = loaded_.steps[done_];
  const std::vector<const Access*> accesses = step.region.accesses();
  for (const Access* access : accesses) {
    if (access->buffer < 0 || addresses_[access->buffer] != nullptr) continue;
    memory_[access->buffer] = backend_.allocate(bytes_of(buffers_[access->buffer], sizes_));
    addresses_[access->buffer] = memory_[access->buffer].get();
  }
  Schedule schedule(backend_, {{step}, {loaded_.executables[done_]}}, buffers_, addresses_, sizes_, signals_);
  const auto arena = backend_.allocate(schedule.arena_bytes());
  schedule.enqueue(addresses_, arena.get(), nullptr);
  backend_.synchronize(nullptr);

  std::vector<Result> results;
  for (const Access& store : step.region.stores) {
    if (const auto* content = content_of(store))
      results.push_back({content->first, fetch(store, content->second), store.dtype});
  }
  for (const Access* access : accesses) {
    if (access->buffer >= 0 && last_uses_[access->buffer] == done_) memory_[access->buffer] = {};
  }
  ++done_;
  return results;
}

}  // namespace fusible::report
