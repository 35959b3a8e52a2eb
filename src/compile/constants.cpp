#include "compile/constants.h"

#include <cstdint>

#include "base/host_memory.h"
#include "base/progress.h"
#include "plan/schedule.h"

namespace fusible {
namespace {

std::shared_ptr<void> make_constant(const Buffer& buffer, Backend& backend, Stream stream) {
  const Tensor& source = buffer.source;
  if (buffer.role == Buffer::Role::kDerived) return backend.allocate(bytes_of(buffer, {}));
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(source.data) % size_of(source.dtype) == 0;
  if (backend.device() == source.device && is_aligned) return {source.owner, source.data};
  auto memory = backend.allocate(source.bytes());
  backend.copy(memory.get(), source.data, source.bytes(), stream);
  return memory;
}

// A tensor that is fused away is never allocated, but a file of a few bytes could still ask for hours of work.
void check_size(const Region& region, const Sizes& sizes) {
  for (const Access* access : region.accesses()) {
    const std::size_t elements = element_count(evaluate(access->view.shape(), sizes));
    require(elements <= host_memory_bytes(),
            "at node '{}', a constant of {} elements is larger than the memory there is ({} bytes)",
            region.sources.empty() ? "" : region.sources[0], elements, host_memory_bytes());
  }
}

}  // namespace

std::vector<void*> addresses_of(std::span<const std::shared_ptr<void>> memory) {
  std::vector<void*> addresses;
  for (const auto& entry : memory) addresses.push_back(entry.get());
  return addresses;
}

std::vector<std::shared_ptr<void>> load_constants(const LoweredModel& model, Backend& backend, const Sizes& any_sizes) {
  std::vector<Step> steps;
  std::vector<std::size_t> last_use(model.buffers.size());
  for (const Region& region : model.load_regions) {
    check_size(region, any_sizes);
    for (const Access* access : region.accesses()) {
      if (access->buffer >= 0) last_use[access->buffer] = steps.size();
    }
    steps.push_back(guess_steps({region}, model.target, any_sizes)[0]);
  }
  report_progress("preparing the weights");
  const auto executables = backend.load(steps);
  const std::vector<bool> in_calls = model.buffers_in_calls();
  const auto stream = backend.make_stream();
  const Signals signals = backend.make_signals();

  std::vector<std::shared_ptr<void>> memory(model.buffers.size());
  std::vector<void*> addresses(memory.size());
  const auto need = [&](int buffer) {
    if (buffer < 0 || memory[buffer] || !model.buffers[buffer].is_constant()) return;
    memory[buffer] = make_constant(model.buffers[buffer], backend, stream.get());
    addresses[buffer] = memory[buffer].get();
  };
  // One step at a time, so that a weight's source leaves the device before the next one comes.
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::vector<const Access*> accesses = steps[i].region.accesses();
    for (const Access* access : accesses) need(access->buffer);
    Schedule schedule(backend, {{steps[i]}, {executables[i]}}, model.buffers, addresses, any_sizes, signals);
    const auto arena = backend.allocate(schedule.arena_bytes());
    schedule.enqueue(addresses, arena.get(), stream.get());
    backend.synchronize(stream.get());
    if (*signals.fault != 0) fail("{}", describe_fault(steps[i].region));
    for (const Access* access : accesses) {
      if (access->buffer >= 0 && last_use[access->buffer] == i && !in_calls[access->buffer])
        memory[access->buffer] = {};
    }
  }
  for (int buffer = 0; buffer < std::ssize(memory); ++buffer) {
    if (in_calls[buffer]) need(buffer);
  }
  backend.synchronize(stream.get());
  return memory;
}

}  // namespace fusible
