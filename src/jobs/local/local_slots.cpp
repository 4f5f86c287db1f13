#include "jobs/local/local_slots.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "base/text.h"
#include "cluster/plan/cpus.h"
#include "cluster/torchrun/run.h"

namespace lockstep::jobs {
namespace {

Path slots_directory(const Environment& env) {
  if (Path chosen = variable(env, kSlotsVariable); !chosen.empty()) {
    make_directories(chosen);
    return chosen;
  }
  // Not TMPDIR, which differs from shell to shell on some systems.
  Path directory = fmt::format("/tmp/lockstep-slots-{}", ::geteuid());
  ::mkdir(directory.c_str(), 0700);
  struct stat found{};
  if (::lstat(directory.c_str(), &found) != 0 || !S_ISDIR(found.st_mode) ||
      found.st_uid != ::geteuid()) {
    throw Error(directory.string() + " is not a directory of your own",
                fmt::format("name another one in {}", kSlotsVariable));
  }
  return directory;
}

/// Nothing if another process holds it.
UniqueFd try_lock(const Path& file) {
  UniqueFd fd = open_file(file, O_RDWR | O_CREAT);
  if (::flock(fd.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) fd.reset();
  return fd;
}

}  // namespace

Devices granted_devices(const Environment& env) {
  const CpuGrant grant = read_cpu_grant(env);
  const int cpus = budget_cpus(grant, {encode_affinity(grant)}, 1, env).cpus;
  Devices devices;
  for (const int cpu : grant.affinity) {
    if (std::ssize(devices.cpus) < cpus) devices.cpus.push_back(std::to_string(cpu));
  }
  const std::vector<std::string> visible = split(variable(env, "CUDA_VISIBLE_DEVICES"), ',');
  const auto gpus = static_cast<std::size_t>(count_gpus(env));
  for (std::size_t gpu = 0; gpu < gpus; ++gpu) {
    devices.gpus.push_back(gpu < visible.size() ? std::string(trim(visible[gpu]))
                                                : std::to_string(gpu));
  }
  return devices;
}

std::optional<Reservation> reserve(int cpus, int gpus, const Environment& env,
                                   const std::function<bool()>& give_up) {
  const Path directory = slots_directory(env);
  const Devices granted = granted_devices(env);
  Reservation held;
  const auto gather = [&](const char* kind, const std::vector<std::string>& all, int wanted,
                          std::vector<std::string>& taken) {
    for (std::string device : all) {
      if (std::ssize(taken) == wanted || std::ranges::count(taken, device) > 0) continue;
      std::string name = device;
      std::ranges::replace(name, '/', '_');
      if (UniqueFd lock = try_lock(directory / (kind + name))) {
        held.locks.push_back(std::move(lock));
        taken.push_back(std::move(device));
      }
    }
    return std::ssize(taken) == std::min<std::ptrdiff_t>(wanted, std::ssize(all));
  };
  for (UniqueFd turn; !give_up(); std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    if (!turn) turn = try_lock(directory / "turn");
    if (turn && gather("gpu-", granted.gpus, gpus, held.devices.gpus) &&
        gather("cpu-", granted.cpus, cpus, held.devices.cpus)) {
      return held;
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::jobs
