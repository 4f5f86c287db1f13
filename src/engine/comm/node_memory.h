#pragma once
#include <cstddef>
#include <string>

namespace lockstep {

/// Memory that the ranks of one node share, with a barrier. It goes with its last user, so
/// nothing is left behind however the ranks end. It is no file, so neither a small /dev/shm nor a
/// limit on file sizes gets in its way.
class NodeMemory {
 public:
  /// The node's first rank passes an empty `handle` and creates the memory, zeroed; the others pass
  /// its handle() while it lives. Throws std::system_error.
  NodeMemory(const std::string& handle, std::size_t bytes, int ranks, bool own_cores);
  NodeMemory(const NodeMemory&) = delete;
  NodeMemory& operator=(const NodeMemory&) = delete;
  ~NodeMemory();

  [[nodiscard]] std::string handle() const;
  [[nodiscard]] std::byte* data() const;

  /// Returns when all ranks have called it, with their earlier writes visible. Spins briefly, then
  /// sleeps.
  void barrier();

 private:
  struct Header;

  int id_;
  Header* header_;
  int ranks_;
  unsigned expected_ = 0;  // Arrivals at the barrier, by the end of the present round.
  bool own_cores_;
};

}  // namespace lockstep
