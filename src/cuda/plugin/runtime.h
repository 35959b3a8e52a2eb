// Small things around the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "base/error.h"
#include "plan/backend.h"

namespace fusible::cuda {

inline void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  const std::string message = fmt::format("CUDA failed {}: {}", doing, cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw Error(message);
}

/// Makes a device current, and gives the caller's back afterwards. It also allows calls such as cudaMalloc while the
/// caller is capturing a stream.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device) {
    cudaGetDevice(&previous_);
    if (previous_ != device_) cudaSetDevice(device_);
    cudaThreadExchangeStreamCaptureMode(&mode_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_ = 0;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

inline bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status{};
  check(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status), "to look at the stream");
  return status != cudaStreamCaptureStatusNone;
}

/// Owns a handle of the runtime's.
template <class T>
std::shared_ptr<T> own(T* handle, cudaError_t (*destroy)(T*), int device) {
  return {handle, [=](T* owned) {
            const DeviceScope scope(device);
            destroy(owned);
          }};
}

}  // namespace fusible::cuda
