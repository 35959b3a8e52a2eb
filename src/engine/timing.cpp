#include "fusible/timing.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/scalar.h"
#include "compile/describe.h"
#include "compile/describe_flow.h"
#include "engine/state.h"
#include "plan/backend.h"

namespace fusible {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// A tensor on the device, and with transfers its copy in pinned host memory.
struct Mirrored {
  Tensor device;
  std::shared_ptr<void> host;
};

/// The events around the phases of one run.
struct Marks {
  explicit Marks(Backend& backend)
      : upload_start(backend.make_event()),
        compute_start(backend.make_event()),
        compute_end(backend.make_event()),
        download_end(backend.make_event()) {}

  std::unique_ptr<Event> upload_start, compute_start, compute_end, download_end;
};

class Runner {
 public:
  Runner(const Engine& engine, const std::vector<Tensor>& inputs, bool transfers,
         std::shared_ptr<const Probe> probe = {})
      : engine_(engine), backend_(backend_of(engine)), context_(engine, std::move(probe)), transfers_(transfers) {
    std::vector<Shape> shapes;
    for (const Tensor& input : inputs) {
      const Mirrored& added = inputs_.emplace_back(mirror(input.dtype, input.shape));
      engine.copy(input, added.device);
      if (transfers) engine.copy(input, {input.dtype, input.shape, added.host.get()});
      sources_.push_back(added.device.data);
      shapes.push_back(input.shape);
    }
    for (const Shape& shape : engine.knows_output_shapes() ? context_.prepare(shapes) : try_out(inputs)) {
      outputs_.push_back(mirror(engine.outputs()[outputs_.size()].dtype, shape));
      targets_.push_back(outputs_.back().device.data);
    }
    while (marks_.size() < kRunsInFlight) marks_.emplace_back(backend_);
    backend_.synchronize(nullptr);
  }

  Timings measure(double least_ms, std::int64_t least_runs) {
    Timings timings;
    std::vector<RunTimes>& runs = timings.runs;
    std::size_t finished = 0;
    origin_->record(stream());
    const Clock::time_point start = Clock::now();
    while (std::ssize(runs) < least_runs || milliseconds_since(start) < least_ms) {
      const double before = milliseconds_since(start);
      enqueue(marks_[runs.size() % kRunsInFlight]);
      runs.push_back({.enqueue_start = before, .enqueue = milliseconds_since(start) - before});
      if (runs.size() - finished == kRunsInFlight) finish(runs, finished++);
    }
    while (finished < runs.size()) finish(runs, finished++);
    timings.wall_ms = milliseconds_since(start);
    context_.synchronize(stream());
    return timings;
  }

  NamedTensors fetch_outputs() {
    NamedTensors outputs;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Tensor& tensor = outputs_[i].device;
      const Tensor copy = outputs[engine_.outputs()[i].name] = Tensor::allocate(tensor.dtype, tensor.shape);
      engine_.copy(tensor, copy, stream());
    }
    backend_.synchronize(stream());
    return outputs;
  }

 private:
  // One running, one queued behind it, and one whose times the host is reading.
  static constexpr std::size_t kRunsInFlight = 3;

  Stream stream() const { return stream_.get(); }

  Mirrored mirror(DType dtype, const Shape& shape) const {
    const Tensor tensor = engine_.allocate(dtype, shape);
    return {tensor, transfers_ ? backend_.allocate_pinned(tensor.bytes()) : nullptr};
  }

  std::vector<Shape> try_out(const std::vector<Tensor>& inputs) {
    std::vector<Shape> shapes;
    for (const Tensor& output : context_.run(inputs, stream())) shapes.push_back(output.shape);
    return shapes;
  }

  void compute() {
    if (engine_.knows_output_shapes()) return context_.enqueue(sources_, targets_, stream());
    std::vector<Tensor> inputs;
    std::ranges::transform(inputs_, std::back_inserter(inputs), &Mirrored::device);
    for (std::size_t i = 0; const Tensor& output : context_.run(inputs, stream()))
      engine_.copy(output, outputs_[i++].device, stream());
  }

  void upload() {
    for (const auto& [device, host] : inputs_) backend_.copy(device.data, host.get(), device.bytes(), stream());
  }

  void download() {
    for (const auto& [device, host] : outputs_) backend_.copy(host.get(), device.data, device.bytes(), stream());
  }

  void enqueue(const Marks& marks) {
    if (transfers_) {
      marks.upload_start->record(stream());
      upload();
    }
    marks.compute_start->record(stream());
    compute();
    marks.compute_end->record(stream());
    if (transfers_) {
      download();
      marks.download_end->record(stream());
    }
  }

  /// Waits for a run, and reads its times.
  void finish(std::vector<RunTimes>& runs, std::size_t index) const {
    const Marks& marks = marks_[index % kRunsInFlight];
    RunTimes& run = runs[index];
    run.compute = marks.compute_end->milliseconds_since(*marks.compute_start);
    if (transfers_) {
      run.upload = marks.compute_start->milliseconds_since(*marks.upload_start);
      run.download = marks.download_end->milliseconds_since(*marks.compute_end);
    }
    run.start = marks.compute_start->milliseconds_since(*origin_) - run.upload;
  }

  const Engine& engine_;
  Backend& backend_;
  std::shared_ptr<void> stream_ = backend_.make_stream();
  std::unique_ptr<Event> origin_ = backend_.make_event();
  Context context_;
  bool transfers_;
  std::vector<Mirrored> inputs_, outputs_;
  std::vector<const void*> sources_;
  std::vector<void*> targets_;
  std::vector<Marks> marks_;
};

std::shared_ptr<const Probe> make_probe(const Engine& engine, const PlanReport& plan, const Tensor& zeros) {
  const Tensor end_times = engine.allocate(zeros.dtype, zeros.shape);
  engine.copy(zeros, end_times);
  backend_of(engine).synchronize(nullptr);
  Probe probe{{end_times.owner, end_times.as<std::uint64_t>()}};
  std::ranges::transform(plan.steps, std::back_inserter(probe.names), label_of);
  return std::make_shared<Probe>(std::move(probe));
}

// Shares a run's time among its steps. A step that had nothing to do has noted no time.
std::vector<double> divide_run(std::span<const std::uint64_t> end_times, double run_us) {
  std::vector<double> times(end_times.size() / Probe::kWords);
  std::uint64_t latest = 0;
  std::size_t first = 0;
  for (std::size_t step = 0; step < times.size(); ++step) {
    const std::uint64_t end = std::ranges::max(end_times.subspan(step * Probe::kWords, Probe::kWords));
    if (end <= latest) continue;
    if (latest == 0) first = step;
    if (latest != 0) run_us -= times[step] = static_cast<double>(end - latest) / 1e3;
    latest = end;
  }
  if (!times.empty()) times[first] = std::max(run_us, 0.0);
  return times;
}

// Each segment that the inputs lead to is timed alone. One in a loop counts as often as it ran.
StepTimings time_segments(const Engine& engine, const NamedTensors& inputs, TimingOptions options) {
  const std::vector<SegmentCall> calls = trace_segments(engine, inputs);
  options.least_seconds /= static_cast<double>(std::max<std::size_t>(calls.size(), 1));
  StepTimings whole{empty_plan(compiled_models(engine)[0]->lowered().target), {{}}};
  for (const SegmentCall& call : calls) {
    StepTimings part = time_steps(call.engine, call.inputs, options);
    whole.runs.resize(&call == calls.data() ? part.runs.size() : std::min(whole.runs.size(), part.runs.size()));
    for (std::size_t run = 0; run < whole.runs.size(); ++run) {
      for (const double us : part.runs[run]) whole.runs[run].push_back(us * static_cast<double>(call.runs));
    }
    append_plan(whole.plan, std::move(part.plan), call.runs);
  }
  const std::vector<RunTimes> together = time_runs(engine, inputs, options).runs;
  for (std::size_t i = 0; std::vector<double>& run : whole.runs) {
    run.push_back(std::max(1e3 * together[i++ % together.size()].compute - std::reduce(run.begin(), run.end()), 0.0));
  }
  const Engine::State& state = engine.state();
  whole.plan.steps.push_back(describe_host(state.segmented->cut.flow));
  whole.plan = finish_plan(std::move(whole.plan), state.settings.graph, state.settings.origins);
  return whole;
}

}  // namespace

NamedTensors random_inputs(const Engine& engine, const NamedShapes& shapes) {
  // Drawing more would take longer than the runs. A prime, so that rows do not repeat.
  constexpr std::int64_t kDistinct = 4'194'301;
  std::mt19937_64 random;
  std::uniform_real_distribution<double> real(-1, 1);
  std::uniform_int_distribution<std::int64_t> integer(0, 1);
  NamedTensors inputs;
  const std::vector<Shape> complete = engine.complete_shapes(shapes);
  for (std::size_t i = 0; i < complete.size(); ++i) {
    const TensorInfo& info = engine.inputs()[i];
    const Tensor tensor = inputs[info.name] = Tensor::allocate(info.dtype, complete[i]);
    for (std::int64_t k = 0, count = std::min(tensor.count(), kDistinct); k < count; ++k) {
      write_element(tensor, k, is_float(info.dtype) ? Scalar(real(random)) : Scalar(integer(random)));
    }
    for (std::size_t done = kDistinct * size_of(info.dtype), bytes = tensor.bytes(); done < bytes; done *= 2) {
      std::copy_n(tensor.as<char>(), std::min(done, bytes - done), tensor.as<char>() + done);
    }
  }
  return inputs;
}

StepTimings time_steps(const Engine& engine, const NamedTensors& inputs, const TimingOptions& options) {
  if (engine.state().segmented) return time_segments(engine, inputs, options);
  // More would only take memory.
  constexpr std::size_t kEnoughRuns = 2000;
  const std::vector<Tensor> arguments = order_inputs(engine.inputs(), inputs);
  NamedShapes shapes;
  for (const auto& [name, input] : inputs) shapes[name] = input.shape;
  StepTimings timings{engine.plan(shapes)};
  std::vector<std::uint64_t> end_times(timings.plan.steps.size() * Probe::kWords);
  const Tensor on_host{DType::kU64, {std::ssize(end_times)}, end_times.data()};
  const auto probe = make_probe(engine, timings.plan, on_host);
  Runner runner(engine, arguments, /*transfers=*/false, probe);
  runner.measure(options.warm_up_ms, 1);

  // Reading the times stops a GPU, so they are taken from a run that was queued behind others.
  const int runs_in_a_row = engine.device() == Device{} ? 1 : 4;
  const Clock::time_point start = Clock::now();
  while (std::ssize(timings.runs) < std::max<std::int64_t>(options.least_runs, 1) ||
         (timings.runs.size() < kEnoughRuns && milliseconds_since(start) < 1e3 * options.least_seconds)) {
    const double run_us = 1e3 * runner.measure(0, runs_in_a_row).runs.back().compute;
    backend_of(engine).copy(on_host.data, probe->end_times.get(), on_host.bytes(), nullptr);
    backend_of(engine).synchronize(nullptr);
    timings.runs.push_back(divide_run(end_times, run_us));
  }
  return timings;
}

Timings time_runs(const Engine& engine, const NamedTensors& inputs, const TimingOptions& options) {
  Runner runner(engine, order_inputs(engine.inputs(), inputs), options.transfers && engine.device() != Device{});
  const auto warm_up_runs = std::ssize(runner.measure(options.warm_up_ms, 1).runs);
  Timings timings = runner.measure(1e3 * options.least_seconds, std::max<std::int64_t>(options.least_runs, 1));
  timings.warm_up_runs = warm_up_runs;
  timings.outputs = runner.fetch_outputs();
  return timings;
}

}  // namespace fusible
