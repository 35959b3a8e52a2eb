#include "cuda/plugin/compiler.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvrtc.h>

#include <array>
#include <filesystem>

#include "base/error.h"

namespace fusible::cuda {
namespace {

// Diagnostic 177 is for a generated constant that a kernel does not use.
constexpr std::array kOptions{"--std=c++20", "--diag-suppress=177", "--minimal", "--device-as-default-execution-space",
                              "--ptxas-options=-v"};

void check(nvrtcResult status) { require(status == NVRTC_SUCCESS, "NVRTC failed: {}", nvrtcGetErrorString(status)); }

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

// NVRTC from a wheel cannot find this library, which lies beside it.
void* load_builtins() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&nvrtcVersion), &info);
  const auto path = std::filesystem::path(info.dli_fname).replace_filename("libnvrtc-builtins.so." + nvrtc_version());
  return dlopen(path.c_str(), RTLD_NOW);
}

std::string fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                  nvrtcResult (*get)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

}  // namespace

MachineCode compile_source(const std::string& source, const std::string& architecture) {
  [[maybe_unused]] static const void* const builtins = load_builtins();
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "generated", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const std::string architecture_option = "--gpu-architecture=" + architecture;
  std::vector<const char*> options(kOptions.begin(), kOptions.end());
  options.push_back(architecture_option.c_str());
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  std::string log = fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  log.pop_back();
  require(status == NVRTC_SUCCESS, "NVRTC {} could not compile a kernel for {}:\n{}", nvrtc_version(), architecture,
          log);
  return {fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN), std::move(log)};
}

std::string find_or_compile(const std::string& source, const std::string& architecture, Cache& cache) {
  const std::string key =
      fmt::format("cubin {} {} {}\n{}", nvrtc_version(), architecture, fmt::join(kOptions, " "), source);
  if (auto cubin = cache.find(key)) return std::move(*cubin);
  std::string cubin = compile_source(source, architecture).cubin;
  cache.store(key, cubin);
  return cubin;
}

}  // namespace fusible::cuda
