#include <ATen/ops/linspace.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/nn/module.h>

#include <sstream>

#include "base/console.h"
#include "base/text.h"
#include "vision/models/networks.h"

namespace lockstep::vision {
namespace {

namespace jit = torch::jit;

constexpr std::size_t kMostBytes = std::size_t{16} << 30U;
constexpr const char* kHowToSave = "in Python: torch.jit.script(model).save('model.pt')";

/// An interpreter's error ends with its cause, and LibTorch's own starts with it.
std::string cause_of(const std::exception& error) {
  const auto* const own = dynamic_cast<const c10::Error*>(&error);
  const auto lines =
      split(trim(own != nullptr ? own->what_without_backtrace() : error.what()), '\n');
  if (lines.empty()) return "no reason was given";
  return own != nullptr ? lines.front() : lines.back();
}

/// Scripted batch norm raises an error for one value a channel, which the Trainer can handle.
void remove_batch_size_checks(const jit::Module& module) {
  for (jit::Function* const function : module._ivalue()->compilation_unit()->get_functions()) {
    if (function->name() != "_verify_batch_size") continue;
    for (jit::Node* const node : jit::toGraphFunction(*function).graph()->nodes()) {
      for (jit::Block* const branch : node->blocks()) {
        for (auto inner = branch->nodes().begin(); inner != branch->nodes().end(); ++inner) {
          if (inner->kind() == c10::prim::RaiseException) inner.destroyCurrent();
        }
      }
    }
  }
}

jit::Module load(const Path& file, at::Device device) {
  std::istringstream bytes(read_file(file, kMostBytes));
  try {
    jit::Module module = jit::load(bytes, device);
    (void)module.get_method("forward");
    remove_batch_size_checks(module);
    return module;
  } catch (const std::exception& error) {
    console::record(error.what());
    throw UsageError(fmt::format("{} is not a TorchScript module that this LibTorch can run: {}",
                                 file.string(), cause_of(error).substr(0, 200)),
                     std::string(kHowToSave) + "; a file of weights alone is for --init-weights");
  }
}

/// A script module, and torch::nn twins of its submodules that share their tensors. The Trainer
/// sees the twins, and each call takes its modes from them.
class Script {
 public:
  Script(torch::nn::Module& root, const jit::Module& module) : module_(module) {
    mirror(root, module);
  }

  at::Tensor operator()(const at::Tensor& images) {
    for (Part& part : parts_) {
      if (part.module.hasattr("training"))
        part.module.setattr("training", part.twin->is_training());
    }
    // The optimiser rewrites the graph after some calls, so rounding would depend on how many this
    // process has made.
    jit::getProfilingMode() = false;
    const jit::GraphOptimizerEnabledGuard as_written(false);
    c10::IValue result = module_.forward({images.contiguous()});  // Models call view().
    adopt_replaced_buffers();
    if (result.isTuple() && !result.toTupleRef().elements().empty()) {
      result = c10::IValue(result.toTupleRef().elements()[0]);  // The rest are auxiliary.
    }
    if (!result.isTensor()) throw std::runtime_error("it returned a " + result.tagKind());
    return result.toTensor();
  }

  [[nodiscard]] bool has_batch_norm() const {
    return std::ranges::any_of(parts_, &Part::is_batch_norm);
  }

 private:
  struct Part {
    jit::Module module;
    torch::nn::Module* twin;
    bool is_batch_norm;
  };

  // NOLINTNEXTLINE(misc-no-recursion): as deep as the model, which LibTorch has loaded likewise.
  void mirror(torch::nn::Module& twin, const jit::Module& module) {
    parts_.push_back({module, &twin, module.hasattr("num_batches_tracked")});
    for (const auto& [name, tensor] : module.named_parameters(false)) {
      twin.register_parameter(name, tensor, tensor.requires_grad());
    }
    for (const auto& [name, tensor] : module.named_buffers(false))
      twin.register_buffer(name, tensor);
    for (const auto& [name, child] : module.named_children()) {
      const auto type = child.type()->name().value_or("Module").name();
      mirror(*twin.register_module(name, std::make_shared<torch::nn::Module>(type)), child);
    }
  }

  /// `self.count = self.count + 1` makes a tensor that the twin does not have.
  void adopt_replaced_buffers() {
    const c10::NoGradGuard no_grad;
    for (Part& part : parts_) {
      for (const auto& buffer : part.twin->named_buffers(false)) {
        const at::Tensor now = part.module.attr(buffer.key()).toTensor();
        if (!now.is_same(buffer.value()))
          part.module.setattr(buffer.key(), buffer.value().copy_(now));
      }
    }
  }

  jit::Module module_;
  std::vector<Part> parts_;
};

struct Trial {
  at::Tensor scores;
  bool changed_buffers = false;
};

/// Runs the module once in the given mode, and leaves it as it was.
Trial try_out(Script& script, torch::nn::Module& root, const ModelCard& card, bool training) {
  const c10::NoGradGuard no_grad;
  const std::vector<at::Tensor> buffers = root.buffers();
  std::vector<at::Tensor> before;
  before.reserve(buffers.size());
  for (const at::Tensor& buffer : buffers) before.push_back(buffer.clone());
  root.train(training);
  const std::int64_t values = 3 * card.channels * card.height * card.width;
  Trial trial{script(at::linspace(0, 1, values, root.parameters()[0].device())
                         .view({3, card.channels, card.height, card.width}))};
  root.train();
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    trial.changed_buffers = trial.changed_buffers || !buffers[i].equal(before[i]);
    buffers[i].copy_(before[i]);
  }
  return trial;
}

void check(Script& script, torch::nn::Module& root, const ModelCard& card,
           const std::string& file) {
  std::array<Trial, 3> trials;
  try {
    trials = {try_out(script, root, card, false), try_out(script, root, card, false),
              try_out(script, root, card, true)};
  } catch (const std::exception& error) {
    console::record(error.what());
    throw UsageError(fmt::format("{} fails on a batch of {}x{}x{} images: {}", file, card.channels,
                                 card.height, card.width, cause_of(error)),
                     "its forward must take one float tensor and return scores; see --image-size");
  }
  const auto& [first, second, in_training] = trials;
  const std::int64_t classes = std::ssize(card.classes);
  if (first.scores.dim() != 2 || first.scores.size(0) != 3 || first.scores.size(1) < classes) {
    throw UsageError(c10::str(file, " gives scores of shape ", first.scores.sizes(),
                              " for 3 images in ", classes, " classes"),
                     fmt::format("save it with a last layer of {} outputs", classes));
  }
  if (first.changed_buffers || !first.scores.allclose(second.scores, 1e-5, 1e-6, true)) {
    throw UsageError(file +
                         " goes on training in eval mode, as a module traced in training mode "
                         "does, so validation would be wrong",
                     kHowToSave);
  }
  if (first.scores.size(1) > classes) {
    console::warn(fmt::format("{} has {} outputs for {} classes, so the first {} are used", file,
                              first.scores.size(1), classes, classes));
  }
  if (script.has_batch_norm() && !in_training.changed_buffers) {
    console::warn(file +
                  " keeps its batch-norm statistics in training, as a module traced in eval "
                  "mode does; torch.jit.script saves both modes");
  }
}

}  // namespace

Forward add_torchscript(torch::nn::Module& root, const ModelCard& card, const Path& file,
                        at::Device device) {
  Script script(root, load(file, device));
  if (root.parameters().empty()) {
    throw UsageError(file.string() + " has no parameters, as after torch.jit.freeze", kHowToSave);
  }
  check(script, root, card, file.string());
  return [script, classes = std::ssize(card.classes)](const at::Tensor& images) mutable {
    return script(images).narrow(1, 0, classes);
  };
}

}  // namespace lockstep::vision
