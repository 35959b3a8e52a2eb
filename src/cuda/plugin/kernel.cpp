// Launches of generated kernels.
#include <cuda.h>

#include <algorithm>
#include <array>
#include <limits>

#include "cuda/plugin/launch.h"

namespace fusible::cuda {
namespace {

// Leaves room to round a count up to whole tiles.
constexpr int64_t kLargestCount = std::numeric_limits<std::int32_t>::max() - 1024;

template <class Function>
Function* find_in_driver(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), "to open the driver");
  require(function != nullptr, "the driver has no {}", name);
  return reinterpret_cast<Function*>(function);
}

struct BoundMap {
  BoundMap(const TensorMap& map, const Sizes& values) : access(map.access), dtype(map.dtype), windows(map.windows) {
    constexpr int kBoxBytes = 128;
    const auto element_bytes = static_cast<int64_t>(size_of(dtype));
    sizes.push_back(map.row_size.evaluate(values));
    box.push_back(kBoxBytes / element_bytes);
    for (const TensorMap::Axis& axis : map.axes) {
      sizes.push_back(axis.size.evaluate(values));
      // An axis of size 1 may have no stride, but the map needs one.
      strides.push_back(std::max<int64_t>(axis.stride.evaluate(values) * element_bytes, 16));
      box.push_back(axis.box);
    }
    if (windows) std::ranges::copy(windows->steps, steps.begin() + 1);
  }

  void encode(const Addresses& addresses, CUtensorMap& encoded) {
    static auto* const tiled = find_in_driver<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
    static auto* const windowed = find_in_driver<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
    void* wanted = access == TensorMap::kScratch ? addresses.scratch : addresses.accesses[access];
    // An empty tensor is never read.
    if (wanted == start || std::ranges::count(sizes, 0) > 0) return;
    const auto type = size_of(dtype) == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                      : size_of(dtype) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                            : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    const auto call = [&](auto* encoder, auto... extent) {
      return encoder(&encoded, type, sizes.size(), wanted, sizes.data(), strides.data(), extent..., steps.data(),
                     CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    };
    const CUresult status =
        windows ? call(windowed, windows->first_corner.data(), windows->last_corner.data(), box[0], windows->box)
                : call(tiled, box.data());
    require(status == CUDA_SUCCESS, "CUDA failed to describe a tensor to the copy engine (error {})",
            static_cast<int>(status));
    start = wanted;
  }

  int access;
  DType dtype;
  std::optional<TensorMap::Windows> windows;
  std::vector<cuuint64_t> sizes, strides;
  std::vector<cuuint32_t> box;
  std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  void* start = nullptr;
};

class KernelLaunch final : public DeviceLaunch {
 public:
  KernelLaunch(const GeneratedKernel& kernel, std::shared_ptr<const Module> module, const Sizes& sizes)
      : module_(std::move(module)),
        sizes_(sizes),
        scratch_bytes_(kernel.scratch_bytes.evaluate(sizes)),
        overlaps_(kernel.overlaps) {
    const auto count = [&](const Dim& size) {
      const int64_t value = size.evaluate(sizes);
      require(value <= kLargestCount, "a size of {} is above the GPU kernels' limit of {}", value, kLargestCount);
      return static_cast<unsigned>(value);
    };
    std::ranges::for_each(kernel.counted, count);
    for (const TensorMap& map : kernel.maps) maps_.emplace_back(map, sizes);
    if (kernel.cluster > 1) {
      attributes_.push_back({.id = cudaLaunchAttributeClusterDimension,
                             .val = {.clusterDim = {static_cast<unsigned>(kernel.cluster), 1, 1}}});
    }
    if (kernel.cooperative) attributes_.push_back({.id = cudaLaunchAttributeCooperative, .val = {.cooperative = 1}});
    if (kernel.overlaps) {
      attributes_.push_back({.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                             .val = {.programmaticStreamSerializationAllowed = 1}});
    }
    config_ = {.gridDim = count(kernel.blocks),
               .blockDim = static_cast<unsigned>(kernel.threads),
               .dynamicSmemBytes = static_cast<std::size_t>(kernel.shared_bytes),
               .attrs = attributes_.data(),
               .numAttrs = static_cast<unsigned>(attributes_.size())};
  }

  std::size_t scratch_bytes() const override { return scratch_bytes_; }
  bool overlaps() const override { return overlaps_ && !is_empty(); }
  void join_wave() override { joins_wave_ = true; }
  bool is_empty() const override { return config_.gridDim.x == 0; }

  // In the order of `Arguments` in arguments.cuh, which has room for one size even where there is none.
  void aim(const Addresses& addresses, const Signals& signals, int fault_code) override {
    const auto word = [](const void* pointer) { return reinterpret_cast<std::intptr_t>(pointer); };
    arguments_ = {word(addresses.scratch), word(signals.counters.get()), word(signals.fault.get()),
                  fault_code | int64_t{joins_wave_ ? 1 : 0} << 32,
                  word(signals.probe ? signals.probe->end_times_of(fault_code - 1) : nullptr)};
    for (const void* access : addresses.accesses) arguments_.push_back(word(access));
    arguments_.insert(arguments_.end(), sizes_.begin(), sizes_.end());
    arguments_.push_back(0);
    for (std::size_t i = 0; i < maps_.size(); ++i) maps_[i].encode(addresses, encoded_maps_.at(i));
    parameters_ = {arguments_.data(), encoded_maps_.data()};
  }

  void start(cudaStream_t stream) override {
    config_.stream = stream;
    check(cudaLaunchKernelExC(&config_, module_->kernel, parameters_.data()), "to launch a kernel");
  }

  std::optional<KernelNode> as_node() override {
    return KernelNode{{module_->kernel, config_.gridDim, config_.blockDim,
                       static_cast<unsigned>(config_.dynamicSmemBytes), parameters_.data()},
                      std::span(attributes_).first(attributes_.size() - (overlaps_ ? 1 : 0)),
                      overlaps_};
  }

 private:
  std::array<CUtensorMap, 3> encoded_maps_{};
  std::shared_ptr<const Module> module_;
  Sizes sizes_;
  std::size_t scratch_bytes_;
  std::vector<BoundMap> maps_;
  std::vector<cudaLaunchAttribute> attributes_;
  cudaLaunchConfig_t config_{};
  std::vector<int64_t> arguments_;
  std::array<void*, 2> parameters_{};
  bool overlaps_, joins_wave_ = false;
};

class KernelExecutable final : public Executable {
 public:
  KernelExecutable(GeneratedKernel kernel, std::shared_ptr<const Module> module)
      : kernel_(std::move(kernel)), module_(std::move(module)) {
    kernel_.source = std::string();
  }

  std::unique_ptr<Launch> bind(const Sizes& sizes) const override {
    return std::make_unique<KernelLaunch>(kernel_, module_, sizes);
  }

 private:
  GeneratedKernel kernel_;
  std::shared_ptr<const Module> module_;
};

}  // namespace

Module::Module(const std::string& cubin, int device) {
  cudaLibrary_t loaded = nullptr;
  check(cudaLibraryLoadData(&loaded, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "to load a kernel");
  library = own(loaded, cudaLibraryUnload, device);
  check(cudaLibraryGetKernel(&kernel, loaded, GeneratedKernel::kKernelName), "to find a kernel");
  // Loading is lazy, and this call finishes it.
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "to load a kernel");
  int most_bytes = 0;
  check(cudaDeviceGetAttribute(&most_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
        "to read the card's limits");
  check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_bytes, device),
        "to give a kernel shared memory");
}

std::shared_ptr<Executable> make_executable(GeneratedKernel kernel, std::shared_ptr<const Module> module, int device) {
  constexpr int kPortableCluster = 8;
  if (kernel.cluster > kPortableCluster) {
    check(cudaKernelSetAttributeForDevice(module->kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1, device),
          "to allow a large cluster");
  }
  return std::make_shared<KernelExecutable>(std::move(kernel), std::move(module));
}

}  // namespace fusible::cuda
