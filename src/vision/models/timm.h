#pragma once
#include <string>
#include <vector>

#include "vision/models/networks.h"

/// timm's models. They are Python code, so a job that has one runs inside Python.
namespace lockstep::vision {

class Timm {
 public:
  /// The architecture, with the preprocessing that its weights were trained with.
  [[nodiscard]] virtual ModelCard describe(const std::string& architecture) const = 0;
  /// As those of networks.h.
  [[nodiscard]] virtual Forward add_network(torch::nn::Module& root, const ModelCard& card,
                                            const NetworkOptions& options) const = 0;

 protected:
  ~Timm() = default;
};

/// Called by Python. `timm` must outlive the job.
void provide_timm(const Timm& timm);
/// Throws UsageError outside Python.
[[nodiscard]] const Timm& timm();

/// Outside Python, starts `lockstep COMMAND ARGUMENTS` again in it, and never returns.
void move_into_python(const std::string& command, std::vector<std::string> arguments);

}  // namespace lockstep::vision
