#include "plan/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "plan/memory.h"
#include "plan/waves.h"

namespace fusible {

namespace {

// A step that touches the caller's memory must be updated when that moves, which small savings do not repay.
constexpr std::size_t kLeastLoan = std::size_t{64} << 20;

// An output is idle until its first step, and can hold one temporary buffer at a time until then.
std::map<int, Place> borrow_from_outputs(const std::map<int, Lifetime>& temporaries,
                                         const std::map<int, Lifetime>& outputs) {
  std::map<int, Place> borrowed;
  for (const auto& [output, room] : outputs) {
    std::vector<Lifetime> guests;
    for (const auto& [buffer, lifetime] : temporaries) {
      const auto meets = [&own = lifetime](const Lifetime& guest) {
        return guest.first <= own.last && own.first <= guest.last;
      };
      const bool fits = kLeastLoan <= lifetime.bytes && lifetime.bytes <= room.bytes && lifetime.last < room.first;
      if (fits && std::ranges::none_of(guests, meets) && borrowed.emplace(buffer, Place{output}).second)
        guests.push_back(lifetime);
    }
  }
  return borrowed;
}

// Ends the loans that leave the arena's fullest step as it is.
void keep_useful_loans(const std::map<int, Lifetime>& temporaries, std::size_t steps, std::map<int, Place>& borrowed) {
  std::vector<std::size_t> alone(steps), with_loans(steps);
  for (const auto& [buffer, lifetime] : temporaries) {
    for (int step = lifetime.first; step <= lifetime.last; ++step) {
      alone[step] += lifetime.bytes;
      if (!borrowed.contains(buffer)) with_loans[step] += lifetime.bytes;
    }
  }
  const std::size_t fullest = std::ranges::max(with_loans);
  std::erase_if(borrowed, [&](const auto& loan) {
    const Lifetime& lifetime = temporaries.at(loan.first);
    return *std::max_element(&alone[lifetime.first], &alone[lifetime.last] + 1) <= fullest;
  });
}

ArenaLayout lay_out_waves(std::span<const Buffer> buffers, std::span<const Step> steps,
                          std::span<const LaunchTraits> launches, const std::vector<int>& waves, const Sizes& sizes,
                          std::span<void* const> given) {
  std::map<int, Lifetime> temporaries;
  std::map<int, Lifetime> outputs;
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const Access* access : steps[step].region.accesses()) {
      const int buffer = access->buffer;
      if (buffer < 0) continue;
      const Buffer::Role role = buffers[buffer].role;
      const bool is_ours = role == Buffer::Role::kTemporary && (given.empty() || given[buffer] == nullptr);
      if (!is_ours && role != Buffer::Role::kOutput) continue;
      const Lifetime first_use{bytes_of(buffers[buffer], sizes), waves[step], waves[step]};
      (is_ours ? temporaries : outputs).emplace(buffer, first_use).first->second.last = waves[step];
    }
  }
  const auto lay_out = [&](std::map<int, Place> borrowed) {
    std::vector<Lifetime> lifetimes;
    for (int step = 0; step < std::ssize(steps); ++step)
      lifetimes.push_back({launches[step].scratch_bytes, waves[step], waves[step]});
    for (const auto& [buffer, lifetime] : temporaries)
      lifetimes.push_back(borrowed.contains(buffer) ? Lifetime{} : lifetime);
    const MemoryPlan plan = plan_memory(lifetimes);
    ArenaLayout layout{.buffers = std::move(borrowed), .bytes = plan.bytes, .waves = waves};
    auto offset = plan.offsets.begin();
    const auto next_place = [&] { return Place{.offset = static_cast<std::ptrdiff_t>(*offset++)}; };
    std::generate_n(std::back_inserter(layout.scratch), steps.size(), next_place);
    for (const auto& entry : temporaries) layout.buffers.emplace(entry.first, next_place());
    return layout;
  };
  ArenaLayout alone = lay_out({});
  std::map<int, Place> borrowed = borrow_from_outputs(temporaries, outputs);
  if (borrowed.empty()) return alone;
  keep_useful_loans(temporaries, steps.size(), borrowed);
  const ArenaLayout borrowing = lay_out(std::move(borrowed));
  return borrowing.bytes + kLeastLoan <= alone.bytes ? borrowing : alone;
}

}  // namespace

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
                          std::span<const LaunchTraits> launches, const Sizes& sizes, std::span<void* const> given) {
  const auto lay_out = [&](const std::vector<int>& waves) {
    return lay_out_waves(buffers, steps, launches, waves, sizes, given);
  };
  std::vector<int> in_turn(steps.size());
  std::iota(in_turn.begin(), in_turn.end(), 0);
  ArenaLayout serial = lay_out(in_turn);
  const std::vector<int> waves = find_waves(steps, launches);
  if (waves == serial.waves) return serial;
  // Waves save a little time, which is not worth much memory.
  constexpr std::size_t kSlack = std::size_t{1} << 20;
  const ArenaLayout in_waves = lay_out(waves);
  return in_waves.bytes <= serial.bytes + serial.bytes / 10 + kSlack ? in_waves : serial;
}

Schedule::Schedule(Backend& backend, const LoadedSteps& loaded, std::span<const Buffer> buffers,
                   std::span<void* const> given, const Sizes& sizes, Signals signals)
    : addresses_(loaded.steps.size()) {
  std::vector<std::unique_ptr<Launch>> launches;
  std::vector<LaunchTraits> traits;
  for (const auto& executable : loaded.executables) {
    const Launch& launch = *launches.emplace_back(executable->bind(sizes));
    traits.push_back({launch.scratch_bytes(), launch.overlaps()});
  }
  const ArenaLayout layout = lay_out_arena(buffers, loaded.steps, traits, sizes, given);
  arena_bytes_ = layout.bytes;

  for (std::size_t step = 0; step < addresses_.size(); ++step) {
    const std::vector<const Access*> accesses = loaded.steps[step].region.accesses();
    if (layout.joins_wave(step)) launches[step]->join_wave();
    Addresses& addresses = addresses_[step];
    addresses.accesses.resize(accesses.size());
    pointers_.push_back({&addresses.scratch, layout.scratch[step]});
    for (std::size_t i = 0; i < accesses.size(); ++i) {
      const Access& access = *accesses[i];
      if (access.buffer < 0) continue;
      Place place = layout.buffers.contains(access.buffer) ? layout.buffers.at(access.buffer) : Place{access.buffer};
      place.offset += access.view.offset.evaluate(sizes) * static_cast<int64_t>(size_of(access.dtype));
      pointers_.push_back({&addresses.accesses[i], place});
    }
  }
  sequence_ = backend.make_sequence(std::move(launches), std::move(signals));
}

void Schedule::enqueue(std::span<void* const> given, void* arena, Stream stream) {
  for (const auto& [address, place] : pointers_) {
    char* base = static_cast<char*>(place.buffer == Place::kArena ? arena : given[place.buffer]);
    *address = base == nullptr ? nullptr : base + place.offset;
  }
  sequence_->enqueue(addresses_, stream);
}

}  // namespace fusible
