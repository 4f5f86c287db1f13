#include "engine/kernels/wide/table.h"

namespace lockstep::kernels::wide {

constinit const Loops kAvx2 = loops_of<Lanes8>();

}  // namespace lockstep::kernels::wide
