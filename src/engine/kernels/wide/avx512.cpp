#include "engine/kernels/wide/table.h"

namespace lockstep::kernels::wide {

constinit const Loops kAvx512 = loops_of<Lanes16>();

}  // namespace lockstep::kernels::wide
