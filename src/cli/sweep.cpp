#include "cli/commands.h"
#include "jobs/sweep/run.h"
#include "jobs/sweep/trials/slurm_array.h"

namespace lockstep::cli {

int run_sweep(const std::vector<std::string>& arguments) {
  if (!arguments.empty() && arguments.front() == sweep::kElementWord) {
    return sweep::run_element({arguments.begin() + 1, arguments.end()}, current_environment());
  }
  std::optional<sweep::Request> request =
      sweep::parse_request(arguments, {}, current_environment());
  return request ? sweep::run(std::move(*request)) : 0;
}

}  // namespace lockstep::cli
