// The functions of libnccl.so.2 that lockstep calls. In each collective, every rank leaves its data
// in a file of SIMULATED_GPU_SCRATCH, and reads the others'.
#include <ATen/ATen.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "memory.h"

namespace simulator {
namespace {

enum NcclResult : std::uint8_t { kNcclSuccess = 0, kUnhandledCudaError = 1, kInvalidUsage = 5 };

struct UniqueId {
  std::array<char, 128> name;
};

struct Comm {
  std::filesystem::path directory;
  int rank;
  int size;
  c10::DeviceIndex device;
  std::int64_t collectives = 0;
};

struct Buffer {
  const void* address;
  std::size_t size;
  int peer = -1;  ///< Where it goes; with -1, to all.
};

struct Letter {
  std::string call;
  Time ready;
  std::string bytes;
};

struct GroupCalls {
  Comm* comm = nullptr;
  std::vector<Buffer> sends;
  std::vector<Buffer> receives;
  const c10::Stream* stream = nullptr;
};

GroupCalls& open_group() {
  static auto& one = *new GroupCalls;
  return one;
}
std::string& last_error() {
  static auto& one = *new std::string;
  return one;
}

at::ScalarType type_of(int type) {
  static const std::map<int, at::ScalarType> types = {
      {1, at::kByte}, {7, at::kFloat}, {8, at::kDouble}, {9, at::kBFloat16}};
  return types.at(type);
}
std::size_t bytes_of(std::size_t count, int type) { return count * at::elementSize(type_of(type)); }

std::filesystem::path path_of(const Comm& comm, int from, int to) {
  return comm.directory / fmt::format("{}-{}-{}", comm.collectives, from, to);
}

void post(const std::filesystem::path& path, const Letter& letter) {
  const std::string draft = path.string() + ".draft";
  std::ofstream(draft) << letter.call << '\n'
                       << letter.ready.time_since_epoch().count() << '\n'
                       << letter.bytes;
  std::filesystem::rename(draft, path);
}

Letter take(const std::filesystem::path& path) {
  while (!exists(path)) std::this_thread::sleep_for(std::chrono::microseconds(200));
  std::ifstream file(path);
  Letter letter;
  Time::rep ready = 0;
  (std::getline(file, letter.call) >> ready).ignore();
  letter.ready = Time(Time::duration(ready));
  letter.bytes = (std::ostringstream() << file.rdbuf()).str();
  remove(path);
  return letter;
}

/// Gives `deliver` what each rank has sent this one. `call` must be the same on all.
NcclResult exchange(Comm& comm, const c10::Stream& stream, const std::string& name,
                    const std::string& call, const std::vector<Buffer>& sends,
                    const std::vector<Buffer>& receives,
                    const std::function<void(const std::vector<std::string>&)>& deliver) try {
  TORCH_CHECK(!is_fault_due("fail", comm.device, name), "the fault that was asked for");
  const Work work = enqueue(stream, "collective", name);
  Mark end = end_of(work.stream);
  for (const Buffer& one : sends) note_access(one.address, one.size, work, false, name);
  for (const Buffer& one : receives) note_access(one.address, one.size, work, true, name);

  ++comm.collectives;
  const Letter header{name + ' ' + call, end.time, {}};
  for (int peer = 0; peer < comm.size; ++peer) {
    Letter letter = header;
    for (const Buffer& one : sends) {
      if (one.peer < 0 || one.peer == peer) letter.bytes.append(contents_of(one.address), one.size);
    }
    post(path_of(comm, comm.rank, peer), letter);
  }
  std::vector<std::string> received;
  for (int peer = 0; peer < comm.size; ++peer) {
    Letter letter = take(path_of(comm, peer, comm.rank));
    TORCH_CHECK(letter.call == header.call, "rank ", peer, " called ", letter.call,
                ", and this one ", header.call);
    end.time = std::max(end.time, letter.ready);  // No GPU is done before all have come.
    received.push_back(std::move(letter.bytes));
  }
  deliver(received);
  make_wait(work.stream, end);
  return kNcclSuccess;
} catch (const c10::Error& error) {
  last_error() = error.what_without_backtrace();
  return dynamic_cast<const c10::AcceleratorError*>(&error) != nullptr ? kUnhandledCudaError
                                                                       : kInvalidUsage;
}

void write_to(const void* address, const std::string& bytes) {
  std::ranges::copy(bytes, contents_of(address));
}

NcclResult sum(const char* name, const std::vector<Buffer>& sends, void* to, std::size_t count,
               int type, Comm& comm, const c10::Stream& stream) {
  return exchange(comm, stream, name, fmt::format("{} of {}", count, type), sends,
                  {{to, bytes_of(count, type)}}, [&](std::vector<std::string> parts) {
                    const auto over = [&](char* bytes) {
                      return at::from_blob(bytes, {static_cast<std::int64_t>(count)},
                                           type_of(type));
                    };
                    write_to(to, parts[0]);
                    for (int rank = 1; rank < comm.size; ++rank)
                      over(contents_of(to)).add_(over(parts[rank].data()));
                  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int ncclGetUniqueId(UniqueId* id) {
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  *id = {};
  fmt::format_to(id->name.begin(), "{}-{}", ::getpid(), now);
  return kNcclSuccess;
}

int ncclCommInitRank(Comm** comm, int size, UniqueId id, int rank) {
  const char* const scratch = std::getenv("SIMULATED_GPU_SCRATCH");
  if (scratch == nullptr) return kInvalidUsage;
  *comm = open_group().comm =
      new Comm{std::filesystem::path(scratch) / id.name.data(), rank, size, current_device()};
  create_directories((*comm)->directory);
  const char* const interface = std::getenv("NCCL_SOCKET_IFNAME");
  trace(current_device(), fmt::format("interface {}", interface == nullptr ? "unset" : interface));
  return kNcclSuccess;
}

int ncclCommDestroy(Comm* comm) {
  delete comm;
  return kNcclSuccess;
}

int ncclCommGetAsyncError(Comm* /*comm*/, int* error) { return *error = kNcclSuccess; }
const char* ncclGetErrorString(int result) {
  return result == kInvalidUsage ? "invalid usage" : "unhandled cuda error";
}
const char* ncclGetLastError(Comm* /*comm*/) { return last_error().c_str(); }

int ncclAllReduce(const void* from, void* to, std::size_t count, int type, int /*sum*/, Comm* comm,
                  const c10::Stream* stream) {
  return sum("all_reduce", {{from, bytes_of(count, type)}}, to, count, type, *comm, *stream);
}

int ncclReduceScatter(const char* from, void* to, std::size_t count, int type, int /*sum*/,
                      Comm* comm, const c10::Stream* stream) {
  const std::size_t size = bytes_of(count, type);
  std::vector<Buffer> sends;
  sends.reserve(comm->size);
  for (int peer = 0; peer < comm->size; ++peer) sends.push_back({from + peer * size, size, peer});
  return sum("reduce_scatter", sends, to, count, type, *comm, *stream);
}

int ncclAllGather(const void* from, char* to, std::size_t count, int type, Comm* comm,
                  const c10::Stream* stream) {
  const std::size_t size = bytes_of(count, type);
  return exchange(*comm, *stream, "all_gather", std::to_string(size), {{from, size}},
                  {{to, size * comm->size}}, [&](const auto& parts) {
                    for (int rank = 0; rank < comm->size; ++rank)
                      write_to(to + rank * size, parts[rank]);
                  });
}

int ncclBroadcast(const void* from, void* to, std::size_t count, int type, int root, Comm* comm,
                  const c10::Stream* stream) {
  const std::size_t size = bytes_of(count, type);
  const bool is_root = comm->rank == root;
  return exchange(*comm, *stream, "broadcast", fmt::format("{} from {}", size, root),
                  {{from, is_root ? size : 0}}, {{to, is_root && from == to ? 0 : size}},
                  [&](const auto& parts) { write_to(to, parts[root]); });
}

int ncclGroupStart() {
  open_group() = {.comm = open_group().comm};
  return kNcclSuccess;
}

int ncclSend(const void* from, std::size_t count, int type, int peer, Comm* /*comm*/,
             const c10::Stream* stream) {
  open_group().sends.push_back({from, bytes_of(count, type), peer});
  open_group().stream = stream;
  return kNcclSuccess;
}

int ncclRecv(void* to, std::size_t count, int type, int peer, Comm* /*comm*/,
             const c10::Stream* stream) {
  open_group().receives.push_back({to, bytes_of(count, type), peer});
  open_group().stream = stream;
  return kNcclSuccess;
}

// Unlike the real one, this needs all ranks, even those with nothing to send.
int ncclGroupEnd() {
  const GroupCalls& group = open_group();
  const c10::Stream stream =
      group.stream != nullptr ? *group.stream : current_stream(group.comm->device);
  return exchange(*group.comm, stream, "send_and_receive", "", group.sends, group.receives,
                  [&](const auto& parts) {
                    std::vector<std::size_t> expected(parts.size());
                    for (const Buffer& one : group.receives) expected[one.peer] = one.size;
                    TORCH_CHECK(std::ranges::equal(expected, parts, {}, {}, &std::string::size),
                                "a send and its receive differ in size");
                    for (const Buffer& one : group.receives) write_to(one.address, parts[one.peer]);
                  });
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace simulator
