#pragma once
#include <stddef.h>  // NOLINT(modernize-deprecated-headers): C includes this too.

/// All that lockstep asks of MPI. The plug-in exports one of these as `lockstep_mpi_v1`.
/// Each call returns null, or the text of MPI's error.
struct LockstepMpi {
  const char* (*start)(int* rank, int* size);
  /// Of bfloat16, float or double, as `element_bytes` is 2, 4 or 8.
  const char* (*start_sum)(void* values, size_t count, int element_bytes);
  const char* (*start_broadcast)(void* bytes, size_t count, int root);
  const char* (*start_send)(void* bytes, size_t count, int to);
  const char* (*start_receive)(void* bytes, size_t count, int from);
  const char* (*wait_for_all)(void);  // NOLINT(modernize-redundant-void-arg)
  const char* (*stop)(void);          // NOLINT(modernize-redundant-void-arg)
};
