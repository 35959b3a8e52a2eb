#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <sstream>

#include "cli/progress.h"
#include "cli/trtexec.h"
#include "cli/values.h"

namespace fusible::cli {
namespace {

void log(std::FILE* file, char level, std::string_view lines) {
  end_progress();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  std::istringstream stream{std::string(lines)};
  for (std::string line; std::getline(stream, line);) fmt::print(file, "[{}] [{}] {}\n", stamp.data(), level, line);
  std::fflush(file);
}

void log_averages(std::span<const RunTimes> runs, std::size_t group) {
  constexpr std::size_t kLinesAtEachEnd = 10;
  log_information(fmt::format("=== Trace details ===\nTrace averages of {} runs:", group));
  const std::size_t lines = runs.size() / group;
  for (std::size_t line = 0; line < lines; ++line) {
    if (line == kLinesAtEachEnd && lines > 2 * kLinesAtEachEnd) {
      log_information(fmt::format("... Omitting {} lines", lines - 2 * kLinesAtEachEnd));
      line = lines - kLinesAtEachEnd;
    }
    const auto mean = [&](auto member) { return distribution_of(runs.subspan(line * group, group), member).mean(); };
    log_information(fmt::format("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)",
                                group, mean(&RunTimes::compute), mean(&RunTimes::latency), mean(&RunTimes::enqueue)));
  }
}

void log_distribution(std::string_view label, const Distribution& times, std::span<const double> percentiles) {
  std::string line = fmt::format("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", label,
                                 times.min(), times.max(), times.mean(), times.median());
  for (const double p : percentiles) line += fmt::format(", percentile({:g}%) = {:g} ms", p, times.percentile(p));
  log_information(line);
}

/// The thresholds are trtexec's.
void log_doubts(const Distribution& enqueue, const Distribution& compute) {
  if (enqueue.median() > 0.8 * compute.median()) {
    log_warning(
        "* Throughput may be bound by Enqueue Time rather than GPU Compute, and the GPU may be under-utilized.");
  }
  const double variation = 100 * compute.standard_deviation() / compute.mean();
  if (variation > 2.5) {
    log_warning(fmt::format("* GPU compute time is unstable, with coefficient of variance = {:g}%.", variation));
  }
}

}  // namespace

void log_information(std::string_view lines) { log(stdout, 'I', lines); }
void log_warning(std::string_view lines) { log(stderr, 'W', lines); }
void log_error(std::string_view lines) { log(stderr, 'E', lines); }

void log_timings(const Timings& timings, const TrtexecRequest& request, Device device) {
  const std::vector<RunTimes>& runs = timings.runs;
  const double wall_seconds = timings.wall_ms / 1e3;
  log_information(
      fmt::format("Warmup completed {} queries over {:g} ms", timings.warm_up_runs, request.timing.warm_up_ms));
  log_information(fmt::format("Timing trace has {} queries over {:g} s", runs.size(), wall_seconds));
  log_averages(runs, request.average_runs);

  const Distribution enqueue = distribution_of(runs, &RunTimes::enqueue);
  const Distribution compute = distribution_of(runs, &RunTimes::compute);
  log_information(fmt::format("=== Performance summary ===\nThroughput: {:g} qps", timings.runs_per_second()));
  log_distribution("Latency", distribution_of(runs, &RunTimes::latency), request.percentiles);
  log_distribution("Enqueue Time", enqueue, request.percentiles);
  log_distribution("H2D Latency", distribution_of(runs, &RunTimes::upload), request.percentiles);
  log_distribution("GPU Compute Time", compute, request.percentiles);
  log_distribution("D2H Latency", distribution_of(runs, &RunTimes::download), request.percentiles);
  log_information(fmt::format("Total Host Walltime: {:g} s", wall_seconds));
  log_information(fmt::format("Total GPU Compute Time: {:g} s", compute.sum() / 1e3));
  if (device.kind == Device::Kind::kCpu) {
    log_warning("* No GPU was used: the times above are the CPU's.");
  } else {
    log_doubts(enqueue, compute);
  }
}

}  // namespace fusible::cli
