#include <dlfcn.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include "base/os/environment.h"
#include "base/os/files.h"
#include "engine/comm/engine.h"
#include "engine/comm/mpi_plugin/mpi_plugin.h"

namespace lockstep {
namespace {

Path plugin_path() {
  std::string chosen = variable(current_environment(), "LOCKSTEP_MPI_PLUGIN");
  if (!chosen.empty()) return chosen;
  Dl_info this_library{};
  ::dladdr(reinterpret_cast<void*>(&plugin_path), &this_library);
  return Path(this_library.dli_fname).replace_filename("liblockstep_mpi.so");
}

const LockstepMpi& load_plugin() {
  // Open MPI's own plug-ins look for its symbols in the global scope.
  void* const library = ::dlopen(plugin_path().c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* const table = library == nullptr ? nullptr : ::dlsym(library, "lockstep_mpi_v1");
  if (table != nullptr) return *static_cast<const LockstepMpi*>(table);
  throw UsageError(
      fmt::format("--backend mpi needs the MPI plug-in: {}", ::dlerror()),
      "with the site's MPI loaded, run `mpicc -shared -fPIC -O2 mpi_plugin.c -o "
      "liblockstep_mpi.so` (the source is in share/lockstep/mpi_plugin, or "
      "src/engine/comm/mpi_plugin) "
      "and set LOCKSTEP_MPI_PLUGIN to the result; or leave --backend at auto, which needs no MPI");
}

void check(const char* error) {
  if (error != nullptr) throw std::runtime_error(std::string("MPI: ") + error);
}

class MpiEngine final : public NetworkEngine {
 public:
  MpiEngine() { check(mpi_.start(&rank_, &size_)); }
  ~MpiEngine() override { mpi_.stop(); }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  void start_all_reduce(const at::Tensor& values) override {
    check(mpi_.start_sum(values.data_ptr(), values.numel(), static_cast<int>(values.itemsize())));
  }
  void wait_for_all_reduces() override { check(mpi_.wait_for_all()); }

  void broadcast(const at::Tensor& values, int root) override {
    check(mpi_.start_broadcast(values.data_ptr(), values.nbytes(), root));
    check(mpi_.wait_for_all());
  }

  void all_to_all(const std::vector<at::Tensor>& sends,
                  const std::vector<at::Tensor>& receives) override {
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      check(mpi_.start_receive(receives[peer].data_ptr(), receives[peer].nbytes(), peer));
      check(mpi_.start_send(sends[peer].data_ptr(), sends[peer].nbytes(), peer));
    }
    check(mpi_.wait_for_all());
  }

 private:
  const LockstepMpi& mpi_ = load_plugin();
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace

std::unique_ptr<Engine> make_mpi_engine(int rank, int world_size) {
  auto engine = std::make_unique<MpiEngine>();
  if (engine->rank() == rank && engine->size() == world_size) return engine;
  throw UsageError(
      fmt::format("the launcher made this rank {} of {}, but to MPI it is rank {} of {}", rank,
                  world_size, engine->rank(), engine->size()),
      "start the job with the mpirun (or srun --mpi=...) of the MPI that the plug-in was built "
      "with, or leave --backend at auto");
}

}  // namespace lockstep
