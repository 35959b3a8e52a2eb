#include "fusible/timing.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "engine/state.h"
#include "plan/backend.h"

namespace fusible {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// A tensor on the device, and its copy in pinned host memory.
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
  Runner(const Engine& engine, const std::vector<Tensor>& inputs, bool transfers)
      : engine_(engine), backend_(backend_of(engine)), context_(engine), transfers_(transfers) {
    std::vector<Shape> shapes;
    for (const Tensor& input : inputs) {
      require(input.device == Device{}, "timing takes inputs on the host, not on {}", name_of(input.device));
      const Mirrored& added = inputs_.emplace_back(mirror(input.dtype, input.shape));
      std::copy_n(input.as<const char>(), input.bytes(), static_cast<char*>(added.host.get()));
      sources_.push_back(added.device.data);
      shapes.push_back(input.shape);
    }
    for (const Shape& shape : context_.prepare(shapes)) {
      outputs_.push_back(mirror(engine.outputs()[outputs_.size()].dtype, shape));
      targets_.push_back(outputs_.back().device.data);
    }
    while (marks_.size() < kRunsInFlight) marks_.emplace_back(backend_);
    upload();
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
    download();
    backend_.synchronize(stream());
    NamedTensors outputs;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Tensor& tensor = outputs_[i].device;
      const Tensor copy = outputs[engine_.outputs()[i].name] = Tensor::allocate(tensor.dtype, tensor.shape);
      std::copy_n(static_cast<const char*>(outputs_[i].host.get()), copy.bytes(), copy.as<char>());
    }
    return outputs;
  }

 private:
  // One running, one queued behind it, and one whose times the host is reading.
  static constexpr std::size_t kRunsInFlight = 3;

  Stream stream() const { return stream_.get(); }

  Mirrored mirror(DType dtype, const Shape& shape) const {
    const Tensor tensor = engine_.allocate(dtype, shape);
    return {tensor, backend_.allocate_pinned(tensor.bytes())};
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
    context_.enqueue(sources_, targets_, stream());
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

}  // namespace

Timings time_runs(const Engine& engine, const NamedTensors& inputs, const TimingOptions& options) {
  Runner runner(engine, order_inputs(engine.inputs(), inputs), options.transfers && engine.device() != Device{});
  const auto warm_up_runs = std::ssize(runner.measure(options.warm_up_ms, 1).runs);
  Timings timings = runner.measure(1e3 * options.least_seconds, std::max<std::int64_t>(options.least_runs, 1));
  timings.warm_up_runs = warm_up_runs;
  timings.outputs = runner.fetch_outputs();
  return timings;
}

}  // namespace fusible
