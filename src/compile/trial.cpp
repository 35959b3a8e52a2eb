#include "compile/trial.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <random>

#include "base/scalar.h"

namespace fusible {
namespace {

// A prime, so that rows of the usual sizes do not all get the same values.
constexpr int64_t kPatternElements = 8191;

Tensor random_pattern(const Access& access) {
  // Too large for a sequence's length, which is then clamped to all steps.
  constexpr int64_t kInteger = (1 << 30) + 1;
  const Tensor pattern = Tensor::allocate(access.dtype, {kPatternElements});
  std::minstd_rand random(access.buffer + 1);
  std::uniform_real_distribution<double> uniform(-1, 1);
  const double magnitude = access.scale * std::min(access.bound, 1.0);
  for (int64_t i = 0; i < kPatternElements; ++i) {
    write_element(pattern, i, is_float(access.dtype) ? Scalar(magnitude * uniform(random)) : Scalar(kInteger));
  }
  return pattern;
}

// A product stores only the columns that its epilogue leaves to other steps. Run apart from that, it stores them all.
bool is_in_stored_columns(const Access& store, int64_t element, const Sizes& sizes) {
  const Axis factors = merge_axes(store.view.axes);
  if (factors.size() < 2 || factors.back().stride != 1) return true;
  const int64_t pitch = factors.end()[-2].stride.evaluate(sizes);
  const int64_t distance = element - store.view.offset.evaluate(sizes);
  return distance >= 0 && (pitch <= 0 || distance % pitch < factors.back().size.evaluate(sizes));
}

LoadedSteps repeat(const LoadedSteps& once, int times) {
  LoadedSteps repeated;
  for (int i = 0; i < times; ++i) {
    repeated.steps.insert(repeated.steps.end(), once.steps.begin(), once.steps.end());
    repeated.executables.insert(repeated.executables.end(), once.executables.begin(), once.executables.end());
  }
  return repeated;
}

}  // namespace

Trial::Trial(Backend& backend, std::span<const Buffer> buffers, std::span<void* const> constants, const Region& region,
             Sizes sizes)
    : backend_(backend),
      buffers_(buffers),
      region_(region),
      sizes_(std::move(sizes)),
      addresses_(constants.begin(), constants.end()) {
  for (const Access* access : region.accesses()) {
    if (access->buffer < 0 || addresses_[access->buffer] != nullptr) continue;
    memory_.push_back(backend.allocate(bytes_of(buffers[access->buffer], sizes_)));
    addresses_[access->buffer] = memory_.back().get();
    fill(*access);
  }
}

void Trial::fill(const Access& access) {
  const Tensor pattern = random_pattern(access);
  char* start = static_cast<char*>(addresses_[access.buffer]);
  const std::size_t bytes = bytes_of(buffers_[access.buffer], sizes_);
  backend_.copy(start, pattern.data, std::min(bytes, pattern.bytes()), stream_.get());
  for (std::size_t done = pattern.bytes(); done < bytes; done *= 2) {
    backend_.copy(start + done, start, std::min(done, bytes - done), stream_.get());
  }
  backend_.synchronize(stream_.get());
}

void Trial::run(Schedule& schedule) {
  schedule.enqueue(addresses_, arena_.reserve(backend_, schedule.arena_bytes()), stream_.get());
}

std::vector<double> Trial::time(std::span<const LoadedSteps> alternatives, double predicted_us) {
  // Short steps are repeated, so that the launch of a sequence does not drown them. Long ones need fewer rounds.
  const int repeats = static_cast<int>(std::clamp(100 / predicted_us, 1.0, 16.0));
  const int rounds = static_cast<int>(std::clamp(10'000 / predicted_us, 1.0, 5.0));
  std::vector<std::optional<Schedule>> schedules(alternatives.size());
  for (std::size_t i = 0, failures = 0; i < alternatives.size(); ++i) {
    try {
      run(schedules[i].emplace(backend_, repeat(alternatives[i], repeats), buffers_, addresses_, sizes_, signals_));
    } catch (const Error&) {
      if (++failures == alternatives.size()) throw;
      schedules[i].reset();
    }
  }
  std::vector<double> best(alternatives.size(), std::numeric_limits<double>::infinity());
  const auto start = backend_.make_event();
  const auto end = backend_.make_event();
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < schedules.size(); ++i) {
      if (!schedules[i]) continue;
      // The host gets ahead during this run, and its own time stays out of the next one.
      if (rounds > 1) run(*schedules[i]);
      start->record(stream_.get());
      run(*schedules[i]);
      end->record(stream_.get());
      best[i] = std::min(best[i], 1e3 * end->milliseconds_since(*start) / repeats);
    }
  }
  return best;
}

std::vector<double> Trial::sample_results(const LoadedSteps& steps) {
  constexpr int64_t kWindow = 8192;
  const auto is_kept = [](const Access& store) { return store.buffer >= 0; };
  for (const Access& store : region_.stores) {
    if (is_kept(store)) fill(store);
  }
  Schedule schedule(backend_, steps, buffers_, addresses_, sizes_, signals_);
  run(schedule);
  std::vector<double> values;
  for (const Access& store : region_.stores) {
    if (!is_kept(store)) continue;
    const int64_t elements = buffers_[store.buffer].elements.evaluate(sizes_);
    const Tensor window = Tensor::allocate(store.dtype, {std::min(elements, kWindow)});
    for (const int64_t first : {int64_t{0}, (elements - window.count()) / 2, elements - window.count()}) {
      const char* from = static_cast<const char*>(addresses_[store.buffer]) + first * size_of(store.dtype);
      backend_.copy(window.data, from, window.bytes(), stream_.get());
      backend_.synchronize(stream_.get());
      for (int64_t i = 0; i < window.count(); ++i) {
        if (is_in_stored_columns(store, first + i, sizes_))
          values.push_back(to_double(read_element(window, i)) / store.scale);
      }
    }
  }
  return values;
}

bool Trial::agree(const LoadedSteps& first, const LoadedSteps& second) {
  constexpr double kTolerance = 0.02;  // A few roundings of bfloat16.
  const std::vector<double> expected = sample_results(first);
  const std::vector<double> got = sample_results(second);
  double squared_error = 0;
  double squared_size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected[i])) continue;
    squared_error += std::pow(got[i] - expected[i], 2);
    squared_size += std::pow(expected[i], 2);
  }
  return squared_error <= kTolerance * kTolerance * squared_size;
}

}  // namespace fusible
