#pragma once

namespace lockstep {
class JobLink;
}

namespace lockstep::python {

/// From now on, the watchdog sees each collective of torch.distributed among all ranks, so that it
/// names one that is left unmatched, and blames no rank for waiting in it. On the CPU they then
/// return only when they are done. Call it once; `link` must last as long as the process.
void watch_process_groups(JobLink& link);

}  // namespace lockstep::python
