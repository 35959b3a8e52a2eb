#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "base/hash.h"
#include "cuda/plugin/compiler.h"
#include "cuda/plugin/launch.h"
#include "kernels/common/source.h"

namespace fusible::cuda {
namespace {

Card describe_card(int index) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  require(status != cudaErrorInsufficientDriver, "there is no NVIDIA driver for CUDA {} or later",
          CUDART_VERSION / 1000);
  check(status, "to find a GPU");
  require(index < count, "the machine has {} GPU{}", count, count == 1 ? "" : "s");
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, index), "to read the card's properties");
  return {card.name, 10 * card.major + card.minor, card.multiProcessorCount,
          static_cast<int>(card.sharedMemPerBlockOptin)};
}

class DeviceEvent final : public Event {
 public:
  explicit DeviceEvent(int device) : device_(device) {
    const DeviceScope scope(device);
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "to make an event");
    event_ = own(event, cudaEventDestroy, device);
  }

  void record(Stream stream) override {
    const DeviceScope scope(device_);
    check(cudaEventRecord(event_.get(), static_cast<cudaStream_t>(stream)), "to record an event");
  }

  double milliseconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check(cudaEventSynchronize(event_.get()), "while running");
    check(cudaEventElapsedTime(&milliseconds, dynamic_cast<const DeviceEvent&>(earlier).event_.get(), event_.get()),
          "to read a time");
    return milliseconds;
  }

 private:
  int device_;
  std::shared_ptr<CUevent_st> event_;
};

class DeviceBackend final : public Backend {
 public:
  DeviceBackend(int device, GenerateKernel generate, std::shared_ptr<Cache> cache)
      : device_(device), card_(describe_card(device)), generate_(std::move(generate)), cache_(std::move(cache)) {}

  Device device() const override { return {Device::Kind::kCuda, device_}; }
  std::string device_name() const override { return card_.name; }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const DeviceScope scope(device_);
    void* memory = nullptr;
    check(cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)), fmt::format("to allocate {} bytes on the GPU", bytes));
    return own(memory, cudaFree, device_);
  }

  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override {
    const DeviceScope scope(device_);
    void* memory = nullptr;
    check(cudaMallocHost(&memory, std::max<std::size_t>(bytes, 1)), fmt::format("to pin {} bytes", bytes));
    return own(memory, cudaFreeHost, device_);
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    const DeviceScope scope(device_);
    if (bytes > 0)
      check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)), "to copy");
  }

  std::shared_ptr<void> make_stream() override {
    const DeviceScope scope(device_);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to make a stream");
    return own(stream, cudaStreamDestroy, device_);
  }

  std::unique_ptr<Event> make_event() override { return std::make_unique<DeviceEvent>(device_); }

  void synchronize(Stream stream) override {
    const DeviceScope scope(device_);
    check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "while running");
  }

  bool is_capturing(Stream stream) override {
    const DeviceScope scope(device_);
    return cuda::is_capturing(stream);
  }

  std::vector<std::shared_ptr<Executable>> load(std::span<const Step> steps) override {
    std::vector<Kernel> kernels;
    for (const Step& step : steps) kernels.push_back(generate_(step));
    const Modules modules = load_modules(kernels);
    std::vector<std::shared_ptr<Executable>> executables;
    for (const Kernel& kernel : kernels) {
      const auto* generated = std::get_if<GeneratedKernel>(&kernel);
      executables.push_back(generated != nullptr ? make_executable(*generated, modules.at(generated->source), device_)
                                                 : make_executable(std::get<LibraryProduct>(kernel), device_));
    }
    return executables;
  }

  Signals make_signals() override {
    constexpr std::array<unsigned, GeneratedKernel::kCounters> kZeros{};
    const Signals signals{std::static_pointer_cast<std::int32_t>(allocate_pinned(sizeof(std::int32_t))),
                          allocate(sizeof kZeros)};
    *signals.fault = 0;
    const auto stream = make_stream();
    copy(signals.counters.get(), kZeros.data(), sizeof kZeros, stream.get());
    synchronize(stream.get());
    return signals;
  }

  std::unique_ptr<Sequence> make_sequence(std::vector<std::unique_ptr<Launch>> launches, Signals signals) override {
    std::shared_ptr<Executable> marker;
    if (signals.probe) {
      const GeneratedKernel kernel = make_marker();
      marker = make_executable(kernel, load_modules(std::array{Kernel(kernel)}).begin()->second, device_);
    }
    return cuda::make_sequence(std::move(launches), std::move(signals), marker.get(), device_);
  }

 private:
  using Modules = std::map<std::string_view, std::shared_ptr<const Module>>;  // By source.

  Modules load_modules(std::span<const Kernel> kernels) {
    const std::scoped_lock lock(mutex_);
    Modules modules;
    std::vector<const std::string*> missing;
    for (const Kernel& kernel : kernels) {
      const auto* generated = std::get_if<GeneratedKernel>(&kernel);
      if (generated == nullptr || modules.contains(generated->source)) continue;
      modules[generated->source] = loaded_[hash_of(generated->source)].lock();
      if (!modules[generated->source]) missing.push_back(&generated->source);
    }
    // The longest first, so that the threads end together.
    std::ranges::sort(missing, std::greater(), &std::string::size);
    const std::vector<std::string> cubins = compile_all(missing);
    const DeviceScope scope(device_);
    for (std::size_t i = 0; i < missing.size(); ++i) {
      loaded_[hash_of(*missing[i])] = modules[*missing[i]] = std::make_shared<Module>(cubins[i], device_);
    }
    return modules;
  }

  std::vector<std::string> compile_all(std::span<const std::string* const> sources) {
    // Each compilation takes some 100 MB.
    constexpr std::size_t kMostThreads = 16;
    const std::string architecture = Target{.sm = card_.sm}.architecture();
    std::vector<std::string> cubins(sources.size());
    std::atomic_size_t next = 0;
    std::vector<std::future<void>> workers(
        std::min({sources.size(), kMostThreads, std::size_t{std::max(std::thread::hardware_concurrency(), 1U)}}));
    for (auto& worker : workers) {
      worker = std::async(std::launch::async, [&] {
        for (std::size_t i = next++; i < sources.size(); i = next++)
          cubins[i] = find_or_compile(*sources[i], architecture, *cache_);
      });
    }
    for (auto& worker : workers) worker.get();
    return cubins;
  }

  int device_;
  Card card_;
  GenerateKernel generate_;
  std::shared_ptr<Cache> cache_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Module>> loaded_;  // By the hash of the source.
};

class CudaPlugin final : public Plugin {
 public:
  MachineCode compile(const std::string& source, const std::string& architecture) const override {
    return compile_source(source, architecture);
  }
  Card describe(int index) const override { return describe_card(index); }
  std::shared_ptr<Backend> make_backend(int index, GenerateKernel generate,
                                        std::shared_ptr<Cache> cache) const override {
    return std::make_shared<DeviceBackend>(index, std::move(generate), std::move(cache));
  }
};

}  // namespace
}  // namespace fusible::cuda

const fusible::cuda::Plugin* fusible_cuda_plugin() {
  static const fusible::cuda::CudaPlugin plugin;
  return &plugin;
}
