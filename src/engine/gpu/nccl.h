#pragma once
#include <array>
#include <cstddef>
#include <cstdint>

#include "engine/gpu/library.h"

namespace lockstep {

/// The NCCL that LibTorch has loaded. All of this is as in nccl.h, unchanged since NCCL 2.13.
struct Nccl {
  // NOLINTBEGIN(performance-enum-size): they are passed as C's.
  enum Result : int { kSuccess = 0, kSystemError = 2, kRemoteError = 6, kInProgress = 7 };
  enum Type : int { kByte = 1, kFloat = 7, kDouble = 8, kBfloat16 = 9 };
  enum Reduction : int { kSum = 0 };
  // NOLINTEND(performance-enum-size)
  using Comm = struct NcclComm*;
  using Stream = struct CudaStream*;
  struct UniqueId {
    std::array<char, 128> bytes;
  };
  using Reduce = Result(const void*, void*, std::size_t, Type, Reduction, Comm, Stream);
  using Transfer = Result(void*, std::size_t, Type, int, Comm, Stream);

  RuntimeLibrary library{"libnccl.so.2"};
  template <typename Function>
  struct Entry {
    Entry(const Nccl* nccl, const char* name) : call(nccl->library.find<Function>(name)) {}
    template <typename... Arguments>
    auto operator()(Arguments... arguments) const {
      return call(arguments...);
    }
    Function* call;
  };

  Entry<Result(UniqueId*)> get_unique_id{this, "ncclGetUniqueId"};
  Entry<Result(Comm*, int, UniqueId, int)> init_rank{this, "ncclCommInitRank"};
  Entry<Result(Comm)> destroy{this, "ncclCommDestroy"};
  Entry<Result(Comm, Result*)> get_async_error{this, "ncclCommGetAsyncError"};
  Entry<const char*(Result)> error_string{this, "ncclGetErrorString"};
  Entry<const char*(Comm)> last_error{this, "ncclGetLastError"};
  Entry<Reduce> all_reduce{this, "ncclAllReduce"};
  Entry<Reduce> reduce_scatter{this, "ncclReduceScatter"};
  Entry<Result(const void*, void*, std::size_t, Type, Comm, Stream)> all_gather{this,
                                                                                "ncclAllGather"};
  Entry<Result(const void*, void*, std::size_t, Type, int, Comm, Stream)> broadcast{
      this, "ncclBroadcast"};
  Entry<Transfer> send{this, "ncclSend"};
  Entry<Transfer> receive{this, "ncclRecv"};
  Entry<Result()> group_start{this, "ncclGroupStart"};
  Entry<Result()> group_end{this, "ncclGroupEnd"};
};

}  // namespace lockstep
