#include "fusible/doctor.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cmath>

#include "base/cache_folder.h"
#include "base/host_memory.h"
#include "cpu/backend.h"
#include "cuda/plugin.h"
#include "fusible/definition.h"

namespace fusible {
namespace {

namespace fs = std::filesystem;

constexpr int kCudaMajor = 13;
constexpr const char* kGetLibraries =
    "pip install 'nvidia-cuda-nvrtc==13.*' 'nvidia-cublas==13.*', or put a CUDA 13 toolkit's lib64 on LD_LIBRARY_PATH";

template <class Look>
Finding examine(std::string part, std::string remedy, const Look& look) {
  try {
    return {part, look()};
  } catch (const Error& error) {
    return {std::move(part), error.what(), std::move(remedy)};
  }
}

fs::path own_folder() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&own_folder), &info);
  return fs::absolute(info.dli_fname).lexically_normal().parent_path();
}

// It takes the copy that the process has loaded, if there is one.
void* open_library(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_LAZY);
  if (library == nullptr) fail("{}", dlerror());  // NOLINT(concurrency-mt-unsafe)
  return library;
}

std::string path_of(void* library) {
  link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return fs::path(map->l_name).lexically_normal();
}

std::string describe_driver() {
  void* driver = open_library("libcuda.so.1");
  int version = 0;
  reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDriverGetVersion"))(&version);
  require(version / 1000 >= kCudaMajor, "it is for CUDA {}.{}, which is too old", version / 1000, version % 1000 / 10);
  return fmt::format("for CUDA {}.{}, {}", version / 1000, version % 1000 / 10, path_of(driver));
}

std::string describe_compiler() {
  cuda::plugin().compile("extern \"C\" __global__ void nothing() {}", "sm_80");
  void* nvrtc = open_library(fmt::format("libnvrtc.so.{}", kCudaMajor));
  int major = 0;
  int minor = 0;
  reinterpret_cast<int (*)(int*, int*)>(dlsym(nvrtc, "nvrtcVersion"))(&major, &minor);
  return fmt::format("{}.{}, {}", major, minor, path_of(nvrtc));
}

// The plugin looks beside NVRTC, and then where the system does.
std::string describe_products(const Finding& compiler) {
  std::string name = fmt::format("libcublasLt.so.{}", kCudaMajor);
  if (compiler.remedy.empty()) {
    const fs::path nvrtc = path_of(open_library(fmt::format("libnvrtc.so.{}", kCudaMajor)));
    if (const fs::path beside = nvrtc.parent_path() / name; exists(beside)) name = beside;
  }
  void* library = open_library(name);
  const std::size_t version = reinterpret_cast<std::size_t (*)()>(dlsym(library, "cublasLtGetVersion"))();
  return fmt::format("{}.{}, {}", version / 10000, version / 100 % 100, path_of(library));
}

Finding examine_gpu(int index) {
  const char* remedy = "GPUs of compute capability 8.0 or later work; see nvidia-smi and CUDA_VISIBLE_DEVICES";
  return examine(fmt::format("cuda:{}", index), remedy, [&] {
    const Card card = cuda::plugin().describe(index);
    return fmt::format("{}, sm_{}, with the kernels of {}", card.name, card.sm, own_target(card).name);
  });
}

bool has_gpu(int index) {
  return examine("", "none", [&] { return cuda::plugin().describe(index).name; }).remedy.empty();
}

void examine_cuda(std::vector<Finding>& findings) {
  const fs::path plugin = own_folder() / "libfusible_cuda.so";
  if (!exists(plugin)) {
    findings.push_back(
        {"CUDA", "fusible was built without it",
         "build with a CUDA 13 toolkit in /usr/local/cuda or at FUSIBLE_CUDA_ROOT; scripts/setup needs none"});
    return;
  }
  const Finding compiler = findings.emplace_back(examine("NVRTC", kGetLibraries, describe_compiler));
  findings.push_back(examine("cuBLASLt", kGetLibraries, [&] { return describe_products(compiler); }));
  const Finding driver = findings.emplace_back(examine(
      "driver", "install NVIDIA's driver 580 or later; a container needs `docker run --gpus all`", describe_driver));
  if (!compiler.remedy.empty() || !driver.remedy.empty()) return;
  for (int index = 0; index == 0 || has_gpu(index); ++index) findings.push_back(examine_gpu(index));
}

std::string run_small_model() {
  constexpr std::int64_t kSize = 64;
  const Tensor ones = Tensor::allocate(DType::kF32, {kSize, kSize});
  std::fill_n(ones.as<float>(), ones.count(), 1.0F);
  const Engine engine = compile(inspect(Definition{.inputs = {{"x", DType::kF32, {kSize, kSize}}},
                                                   .constants = {{"w", ones}},
                                                   .nodes = {{"MatMul", "product", {"x", "w"}, {"y"}}},
                                                   .outputs = {"y"}}));
  const Tensor y = engine.run({{"x", ones}}).at("y");
  require(std::count(y.as<float>(), y.as<float>() + y.count(), kSize) == y.count(), "its result on {} is wrong",
          name_of(engine.device()));
  return "ran on " + name_of(engine.device());
}

}  // namespace

std::vector<Finding> examine_installation() {
  std::vector<Finding> findings{
      {"fusible", fmt::format("{}, {}", version(), own_folder().string())},
      {"cpu", fmt::format("{}, {:.1f} GB of memory", cpu::make_backend()->device_name(), host_memory_bytes() / 1e9)}};
  examine_cuda(findings);
  findings.push_back(examine("cache",
                             "set FUSIBLE_CACHE_DIR to a folder that only you can write, or builds repeat their work",
                             [] { return make_cache_folder().string(); }));
  findings.push_back(examine("test model", "mend what is missing above", run_small_model));
  return findings;
}

}  // namespace fusible
