#include "cuda/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.h"

namespace fusible::cuda {
namespace {

// Found at start-up, as the path may be relative and the program may change its folder.
const std::filesystem::path kOwnFile = [] {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&plugin), &info);
  std::error_code ignored;
  return std::filesystem::absolute(info.dli_fname, ignored);
}();

const Plugin* open_plugin() {
  const std::filesystem::path path = kOwnFile.parent_path() / "libfusible_cuda.so";
  require(std::filesystem::exists(path), "fusible was built without CUDA ({} is missing)", path.string());
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("the CUDA libraries did not load: {}", dlerror());  // NOLINT(concurrency-mt-unsafe)
  return reinterpret_cast<decltype(&fusible_cuda_plugin)>(dlsym(library, "fusible_cuda_plugin"))();
}

}  // namespace

const Plugin& plugin() {
  static const Plugin* const opened = open_plugin();
  return *opened;
}

}  // namespace fusible::cuda
