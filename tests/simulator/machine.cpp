#include "machine.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <sstream>

namespace simulator {
namespace {

std::atomic<pid_t> driver_process = 0;

struct Fault {
  std::string kind;
  int gpu = -1;
  std::string operation;
  int first = 1;
};

Fault read_fault() {
  const char* const text = std::getenv("SIMULATED_GPU_FAULT");
  Fault fault;
  std::istringstream(text == nullptr ? "" : text) >> fault.kind >> fault.gpu >> fault.operation >>
      fault.first;
  return fault;
}

}  // namespace

std::vector<int> visible_gpus() {
  const char* const given = std::getenv("SIMULATED_GPUS");
  int count = 0;
  std::istringstream(given == nullptr ? "" : given) >> count;
  std::vector<int> gpus(std::clamp(count, 0, kMostGpus));
  std::iota(gpus.begin(), gpus.end(), 0);
  const char* const limit = std::getenv("CUDA_VISIBLE_DEVICES");
  if (limit == nullptr) return gpus;
  gpus.clear();
  std::istringstream list(limit);
  for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < count; list.ignore()) gpus.push_back(gpu);
  return gpus;
}

bool start_driver() {
  pid_t none = 0;
  driver_process.compare_exchange_strong(none, ::getpid());
  return is_driver_started();
}

bool is_driver_started() { return driver_process == ::getpid(); }

bool is_fault_due(std::string_view kind, int device, std::string_view operation) {
  static const Fault& fault = *new Fault(read_fault());
  static std::atomic<int> seen = 0;
  return kind == fault.kind && operation == fault.operation &&
         visible_gpus().at(device) == fault.gpu && ++seen >= fault.first;
}

void trace(int device, const std::string& line) {
  static const char* const directory = std::getenv("SIMULATED_GPU_TRACE");
  if (directory == nullptr) return;
  const std::string name = "/gpu-" + std::to_string(visible_gpus().at(device));
  std::ofstream(directory + name, std::ios::app) << line + '\n';
}

}  // namespace simulator
