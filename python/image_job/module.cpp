#include <lockstep/error.h>
#include <torch/nn/module.h>

#include "base/error_text.h"
#include "binding/python.h"
#include "cli/commands.h"
#include "vision/models/timm.h"

namespace lockstep::python {
namespace {

using vision::Forward;
using vision::ModelCard;
using NamedList = std::vector<std::pair<std::string, at::Tensor>>;

/// Runs `body` with Python's lock, and gives its exceptions the types that the job knows.
template <typename Body>
auto in_python(const Body& body) {
  const py::gil_scoped_acquire lock;
  try {
    return body();
  } catch (const py::error_already_set& error) {
    if (!error.matches(py::module_::import("lockstep.errors").attr("UsageError")))
      throw std::runtime_error(error.what());
    const auto [cause, remedy] = split_error(std::string(py::str(error.value())));
    throw UsageError(cause, remedy);
  }
}

/// The Trainer sees torch::nn twins of a network's modules, which share their tensors.
class PythonTimm final : public vision::Timm {
 public:
  explicit PythonTimm(py::handle library) : library_(library) {}

  [[nodiscard]] ModelCard describe(const std::string& architecture) const override {
    return in_python([&] {
      return vision::card_from_metadata(
          library_.attr("describe")(architecture).cast<vision::Metadata>(), architecture);
    });
  }

  [[nodiscard]] Forward add_network(torch::nn::Module& root, const ModelCard& card,
                                    const vision::NetworkOptions& options) const override {
    return in_python([&]() -> Forward {
      // Never freed, since a Forward may be destroyed without the lock.
      const py::handle network =
          library_
              .attr("Network")(vision::to_metadata(card), options.timm_weights, options.drop_prob,
                               options.device.str())
              .release();
      return [network, twins = add_twins(root, network)](const at::Tensor& images) {
        std::vector<bool> modes;
        modes.reserve(twins.size());
        for (const torch::nn::Module* const twin : twins) modes.push_back(twin->is_training());
        return in_python([&] { return network(images, modes).cast<at::Tensor>(); });
      };
    });
  }

 private:
  static std::vector<torch::nn::Module*> add_twins(torch::nn::Module& root, py::handle network) {
    using Part = std::tuple<std::size_t, std::string, std::string, NamedList, NamedList>;
    std::vector<torch::nn::Module*> twins;
    for (const auto& [parent, name, type, parameters, buffers] :
         network.attr("parts")().cast<std::vector<Part>>()) {
      torch::nn::Module* const twin =
          twins.empty() ? &root
                        : twins[parent]
                              ->register_module(name, std::make_shared<torch::nn::Module>(type))
                              .get();
      for (const auto& [key, tensor] : parameters)
        twin->register_parameter(key, tensor, tensor.requires_grad());
      for (const auto& [key, tensor] : buffers) twin->register_buffer(key, tensor);
      twins.push_back(twin);
    }
    return twins;
  }

  py::handle library_;
};

int run_command(const std::string& command, const std::vector<std::string>& arguments,
                py::handle library) {
  static const PythonTimm timm(library);
  vision::provide_timm(timm);
  const py::gil_scoped_release unlocked;
  if (command == "train") return cli::run_train(arguments);
  return command == "test" ? cli::run_test(arguments) : cli::run_predict(arguments);
}

}  // namespace
}  // namespace lockstep::python

PYBIND11_MODULE(_image_job, module) { module.def("run", lockstep::python::run_command); }
