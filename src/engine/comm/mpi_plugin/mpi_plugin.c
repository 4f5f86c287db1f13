// Build against any MPI 3 with: mpicc -shared -fPIC -O2 mpi_plugin.c -o liblockstep_mpi.so
#include "mpi_plugin.h"

#include <mpi.h>
#include <stdint.h>
#include <stdlib.h>

enum { kMostElements = 1 << 27 };  // MPI counts in ints, so long messages go in pieces.
enum Operation { kSum, kBroadcast, kSend, kReceive };

static MPI_Comm world;
static MPI_Op bfloat16_sum;
static int started_mpi;
static MPI_Request* requests;
static int request_count;
static int request_capacity;

static const char* describe(int status) {
  static char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  if (status == MPI_SUCCESS) return NULL;
  MPI_Error_string(status, text, &length);
  return text;
}

static void add_bfloat16(void* addends, void* sums, int* count, MPI_Datatype* type) {
  (void)type;
  for (int i = 0; i < *count; ++i) {
    union {
      uint32_t bits;
      float value;
    } addend = {(uint32_t)((uint16_t*)addends)[i] << 16U},
      sum = {(uint32_t)((uint16_t*)sums)[i] << 16U};
    sum.value += addend.value;
    ((uint16_t*)sums)[i] = (sum.bits + 0x7fffU + (sum.bits >> 16U & 1U)) >> 16U;  // Ties to even.
  }
}

static const char* start(int* rank, int* size) {
  int running = 0;
  int provided = 0;
  MPI_Initialized(&running);
  started_mpi = !running;
  // On a GPU, the backward pass and its collectives run on another thread.
  if (started_mpi && MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS) {
    return "MPI_Init_thread failed";
  }
  MPI_Comm_dup(MPI_COMM_WORLD, &world);  // Keeps clear of the program's own messages.
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  MPI_Op_create(add_bfloat16, 1, &bfloat16_sum);
  MPI_Comm_rank(world, rank);
  return describe(MPI_Comm_size(world, size));
}

static int begin_piece(enum Operation operation, void* data, int count, MPI_Datatype type, int peer,
                       MPI_Request* request) {
  switch (operation) {
    case kSum:
      return MPI_Iallreduce(MPI_IN_PLACE, data, count, type,
                            type == MPI_UINT16_T ? bfloat16_sum : MPI_SUM, world, request);
    case kBroadcast:
      return MPI_Ibcast(data, count, type, peer, world, request);
    case kSend:
      return MPI_Isend(data, count, type, peer, 0, world, request);
    default:
      return MPI_Irecv(data, count, type, peer, 0, world, request);
  }
}

static const char* begin(enum Operation operation, char* data, size_t count, MPI_Datatype type,
                         int peer) {
  int element_bytes = 0;
  int finished = 0;
  MPI_Type_size(type, &element_bytes);
  for (size_t done = 0; done < count; done += kMostElements) {
    if (request_count == request_capacity) {
      request_capacity = 2 * request_capacity + 16;
      MPI_Request* const grown = realloc(requests, request_capacity * sizeof(MPI_Request));
      if (grown == NULL) return "out of memory";
      requests = grown;
    }
    const int piece = count - done < kMostElements ? (int)(count - done) : kMostElements;
    const int status = begin_piece(operation, data + done * element_bytes, piece, type, peer,
                                   &requests[request_count++]);
    if (status != MPI_SUCCESS) return describe(status);
  }
  // Most MPIs move data only while they are being called.
  return describe(MPI_Testall(request_count, requests, &finished, MPI_STATUSES_IGNORE));
}

static const char* start_sum(void* values, size_t count, int element_bytes) {
  if (element_bytes == 2) return begin(kSum, values, count, MPI_UINT16_T, 0);
  return begin(kSum, values, count, element_bytes == 8 ? MPI_DOUBLE : MPI_FLOAT, 0);
}

static const char* start_broadcast(void* bytes, size_t count, int root) {
  return begin(kBroadcast, bytes, count, MPI_BYTE, root);
}

static const char* start_send(void* bytes, size_t count, int to) {
  return begin(kSend, bytes, count, MPI_BYTE, to);
}

static const char* start_receive(void* bytes, size_t count, int from) {
  return begin(kReceive, bytes, count, MPI_BYTE, from);
}

static const char* wait_for_all(void) {
  const int count = request_count;
  request_count = 0;
  return describe(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
}

static const char* stop(void) { return started_mpi ? describe(MPI_Finalize()) : NULL; }

const struct LockstepMpi lockstep_mpi_v1 = {
    start, start_sum, start_broadcast, start_send, start_receive, wait_for_all, stop};
