#include "plan/schedule.h"

#include <fmt/format.h>

#include "plan/memory.h"

namespace fusible {

std::size_t bytes_of(const Buffer& buffer, const Sizes& sizes) {
  return checked_multiply(buffer.elements.evaluate(sizes), static_cast<int64_t>(size_of(buffer.dtype)));
}

std::string describe_fault(const Region& region) {
  const bool is_recurrence = region.as<anchor::Recurrence>() != nullptr;
  return fmt::format(
      "{} at node '{}'",
      is_recurrence ? "a sequence length is negative or above the number of steps" : "an index is out of range",
      fmt::join(region.sources, "', '"));
}

ArenaLayout lay_out_arena(std::span<const Buffer> buffers, std::span<const Step> steps,
                          std::span<const std::size_t> scratch_bytes, const Sizes& sizes,
                          std::span<void* const> given) {
  std::vector<Lifetime> lifetimes;
  for (int step = 0; step < std::ssize(steps); ++step) lifetimes.push_back({scratch_bytes[step], step, step});
  std::map<int, std::size_t> lifetime_of;
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const Access* access : steps[step].region.accesses()) {
      const int buffer = access->buffer;
      if (buffer < 0 || buffers[buffer].role != Buffer::Role::kTemporary) continue;
      if (!given.empty() && given[buffer] != nullptr) continue;
      const auto [entry, is_new] = lifetime_of.emplace(buffer, lifetimes.size());
      if (is_new) lifetimes.push_back({bytes_of(buffers[buffer], sizes), step, step});
      lifetimes[entry->second].last = step;
    }
  }
  const MemoryPlan plan = plan_memory(lifetimes);
  ArenaLayout layout{.scratch = {plan.offsets.begin(), plan.offsets.begin() + std::ssize(steps)}, .bytes = plan.bytes};
  for (const auto& [buffer, lifetime] : lifetime_of) layout.buffers[buffer] = plan.offsets[lifetime];
  return layout;
}

Schedule::Schedule(Backend& backend, const LoadedSteps& loaded, std::span<const Buffer> buffers,
                   std::span<void* const> given, const Sizes& sizes, Signals signals)
    : addresses_(loaded.steps.size()) {
  std::vector<std::unique_ptr<Launch>> launches;
  std::vector<std::size_t> scratch_bytes;
  for (const auto& executable : loaded.executables) {
    scratch_bytes.push_back(launches.emplace_back(executable->bind(sizes))->scratch_bytes());
  }
  const ArenaLayout layout = lay_out_arena(buffers, loaded.steps, scratch_bytes, sizes, given);
  arena_bytes_ = layout.bytes;

  for (std::size_t step = 0; step < addresses_.size(); ++step) {
    const std::vector<const Access*> accesses = loaded.steps[step].region.accesses();
    Addresses& addresses = addresses_[step];
    addresses.accesses.resize(accesses.size());
    pointers_.push_back({&addresses.scratch, Pointer::kArena, static_cast<std::ptrdiff_t>(layout.scratch[step])});
    for (std::size_t i = 0; i < accesses.size(); ++i) {
      const Access& access = *accesses[i];
      if (access.buffer < 0) continue;
      Pointer pointer{&addresses.accesses[i], access.buffer,
                      access.view.offset.evaluate(sizes) * static_cast<int64_t>(size_of(access.dtype))};
      if (const auto placed = layout.buffers.find(access.buffer); placed != layout.buffers.end()) {
        pointer.buffer = Pointer::kArena;
        pointer.offset += static_cast<std::ptrdiff_t>(placed->second);
      }
      pointers_.push_back(pointer);
    }
  }
  sequence_ = backend.make_sequence(std::move(launches), std::move(signals));
}

void Schedule::enqueue(std::span<void* const> given, void* arena, Stream stream) {
  for (const auto& [place, buffer, offset] : pointers_) {
    char* base = static_cast<char*>(buffer == Pointer::kArena ? arena : given[buffer]);
    *place = base == nullptr ? nullptr : base + offset;
  }
  sequence_->enqueue(addresses_, stream);
}

}  // namespace fusible
