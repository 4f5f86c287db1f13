// The functions of libcuda.so.1 that lockstep calls.
#include <algorithm>
#include <cstdio>

#include "machine.h"

namespace {
enum CudaResult : unsigned char { kCudaSuccess = 0, kNotInitialized = 3, kNoDevice = 100 };
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned /*flags*/) {
  if (simulator::visible_gpus().empty()) return kNoDevice;
  return simulator::start_driver() ? kCudaSuccess : kNotInitialized;
}

int cuGetErrorString(int result, const char** text) {
  *text = result == kNoDevice ? "no CUDA-capable device is detected" : "initialization error";
  return kCudaSuccess;
}

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return kCudaSuccess;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(simulator::visible_gpus().size());
  return simulator::is_driver_started() ? kCudaSuccess : kNotInitialized;
}

int cuDeviceGet(int* device, int index) {
  *device = simulator::visible_gpus().at(index);
  return kCudaSuccess;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  (void)std::snprintf(name, size, "Simulated");
  return kCudaSuccess;
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int device) {
  std::fill_n(uuid, 16, device);
  return kCudaSuccess;
}

int cuThreadExchangeStreamCaptureMode(int* /*mode*/) { return kCudaSuccess; }
}
// NOLINTEND(readability-identifier-naming)
