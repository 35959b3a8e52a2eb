// Skipped without a GPU.
#include <algorithm>

#include "compile/constants.h"
#include "compile/devices.h"
#include "kernels/models.h"
#include "plan/schedule.h"
#include "plan/targets.h"

namespace fusible {
namespace {

using ProbeTest = ModelTest;

TEST_F(ProbeTest, LibraryCallsAndKernelsNoteTheirEndsInOrder) {
  const Placing placing = place("auto", "");
  build({"", ProductSpec{.m = 512, .n = 512, .k = 512}});
  // In float32, a product this small is offered to the library.
  const LoweredModel model =
      lower(graph_, Precision::kStrict, placing.target.is_gpu() ? placing.target : find_target("h100"));
  const auto is_library = [](const Alternative& way) { return family_of(way.steps[0].tactic).is_library(); };
  const std::vector<Alternative> ways = rank_alternatives(model.call_regions.back(), model.target, sizes());
  const auto library = std::ranges::find_if(ways, is_library);
  ASSERT_NE(library, ways.end());
  const std::vector<Step>& steps = library->steps;
  if (!placing.target.is_gpu()) GTEST_SKIP() << placing.why_not_gpu;

  const auto backend = open_backend(placing, std::make_shared<Cache>());
  std::vector<std::shared_ptr<void>> memory = load_constants(model, *backend, sizes());
  for (std::size_t i = 0; i < memory.size(); ++i) {
    if (!memory[i]) memory[i] = backend->allocate(bytes_of(model.buffers[i], sizes()));
  }
  std::vector<std::uint64_t> words(steps.size() * Probe::kWords);
  const std::size_t bytes = std::span(words).size_bytes();
  Signals signals = backend->make_signals();
  signals.probe = std::make_shared<Probe>(
      Probe{std::static_pointer_cast<std::uint64_t>(backend->allocate(bytes)), std::vector<std::string>(steps.size())});
  backend->copy(signals.probe->end_times.get(), words.data(), bytes, nullptr);
  const std::vector<void*> addresses = addresses_of(memory);
  Schedule schedule(*backend, {steps, backend->load(steps)}, model.buffers, addresses, sizes(), signals);
  const auto arena = backend->allocate(schedule.arena_bytes());

  std::uint64_t before = 0;
  for (int run = 0; run < 2; ++run) {
    schedule.enqueue(addresses, arena.get(), nullptr);
    backend->copy(words.data(), signals.probe->end_times.get(), bytes, nullptr);
    backend->synchronize(nullptr);
    for (std::size_t step = 0; step < steps.size(); ++step) {
      const std::uint64_t end = std::ranges::max(std::span(words).subspan(step * Probe::kWords, Probe::kWords));
      EXPECT_GT(end, before) << "step " << step << " of run " << run;
      before = end;
    }
  }
}

}  // namespace
}  // namespace fusible
