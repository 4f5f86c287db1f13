#include <c10/util/Type.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "base/text.h"
#include "engine/optim/optimizer.h"

namespace lockstep {
namespace {

/// Each group's options but the rate, as they serialize themselves: LibTorch has no other way in.
std::string options_of(const torch::optim::Optimizer& optimizer) {
  std::ostringstream text;
  for (const auto& group : optimizer.param_groups()) {
    torch::serialize::OutputArchive written;
    try {
      group.options().serialize(written);
    } catch (const c10::Error&) {  // A program's own options need not be able to.
      continue;
    }
    std::stringstream bytes;
    written.save_to(bytes);
    torch::serialize::InputArchive archive;
    archive.load_from(bytes);
    text << '(';
    const char* gap = "";
    for (const std::string& key : archive.keys()) {
      c10::IValue value;
      if (key == "lr" || !archive.try_read(key, value)) continue;
      text << std::exchange(gap, " ") << key << '=' << value;
    }
    text << ')';
  }
  return std::move(text).str();
}

class TorchOptimizer final : public Optimizer {
 public:
  TorchOptimizer(std::shared_ptr<torch::optim::Optimizer> optimizer, const NamedParameters& named)
      : optimizer_(std::move(optimizer)),
        first_rates_(current_rates()),
        first_options_(options_of(*optimizer_)) {
    for (const auto& [name, tensor] : named) {
      name_of_.try_emplace(tensor.unsafeGetTensorImpl(), name);
      by_name_[name] = tensor;
    }
  }

  void step() override { optimizer_->step(); }

  // Rates are left alone until a schedule moves, so a program may also set them by itself.
  void set_rate_factor(double factor) override {
    if (std::exchange(factor_, factor) == factor) return;
    auto& groups = optimizer_->param_groups();
    for (std::size_t i = 0; i < groups.size(); ++i) {
      groups[i].options().set_lr(first_rates_[i] * factor);
    }
  }

  void set_momentum(double /*momentum*/) override {
    throw UsageError("a one-cycle schedule cannot set the momentum of a torch::optim optimizer",
                     "use lockstep's SGD, Adam or AdamW, or set cycle_momentum to false");
  }

  [[nodiscard]] std::vector<double> learning_rates() const override { return current_rates(); }

  [[nodiscard]] std::string describe() const override {
    const torch::optim::Optimizer& optimizer = *optimizer_;
    std::string text = c10::demangle(typeid(optimizer).name());
    for (std::size_t i = 0; i < first_rates_.size(); ++i) {
      text += fmt::format(" (lr={}, {} tensors)", first_rates_[i],
                          optimizer.param_groups()[i].params().size());
    }
    return text;
  }

  [[nodiscard]] std::string describe_options() const override { return first_options_; }

  [[nodiscard]] State save() const override {
    torch::serialize::OutputArchive archive;
    optimizer_->save(archive);
    std::ostringstream bytes;
    archive.save_to(bytes);
    State state;
    state.set("archive", std::move(bytes).str());
    state.set("rate_factor", factor_);
    state.set("settings", describe() + first_options_);
    const auto& groups = optimizer_->param_groups();
    for (std::size_t i = 0; i < groups.size(); ++i) {
      std::vector<std::string> names;
      for (const at::Tensor& tensor : groups[i].params()) {
        names.push_back(name_of_.at(tensor.unsafeGetTensorImpl()));
      }
      state.set(fmt::format("group{}/parameters", i), join(names, "\n"));
      state.set(fmt::format("group{}/lr", i), groups[i].options().get_lr());
    }
    return state;
  }

  // LibTorch matches state by position, so each group is first put in the order that was saved.
  void load(const State& state) override {
    auto& groups = optimizer_->param_groups();
    for (std::size_t i = 0; i < groups.size(); ++i) {
      groups[i].params().clear();
      for (const std::string& name :
           split(state.text(fmt::format("group{}/parameters", i)), '\n')) {
        groups[i].params().push_back(by_name_.at(name));
      }
    }
    std::istringstream bytes(state.text("archive"));
    torch::serialize::InputArchive archive;
    archive.load_from(bytes, by_name_.begin()->second.device());
    // Options that the program changed during the run come back with the archive, unless the user
    // has accepted other ones for this resume.
    const bool is_changed =
        state.contains("settings") && state.text("settings") != describe() + first_options_;
    std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> own;
    for (std::size_t i = 0; is_changed && i < groups.size(); ++i)
      own.push_back(groups[i].options().clone());
    optimizer_->load(archive);
    factor_ = state.real("rate_factor");
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (is_changed) groups[i].set_options(std::move(own[i]));
      groups[i].options().set_lr(is_changed ? first_rates_[i] * factor_
                                            : state.real(fmt::format("group{}/lr", i)));
    }
  }

 private:
  [[nodiscard]] std::vector<double> current_rates() const {
    std::vector<double> rates;
    for (const auto& group : optimizer_->param_groups()) rates.push_back(group.options().get_lr());
    return rates;
  }

  std::shared_ptr<torch::optim::Optimizer> optimizer_;
  std::vector<double> first_rates_;
  std::string first_options_;
  double factor_ = 1;
  std::map<const void*, std::string> name_of_;
  std::map<std::string, at::Tensor> by_name_;
};

}  // namespace

std::unique_ptr<Optimizer> adapt_torch_optimizer(std::shared_ptr<torch::optim::Optimizer> optimizer,
                                                 const NamedParameters& named) {
  return std::make_unique<TorchOptimizer>(std::move(optimizer), named);
}

NamedParameters parameters_held_by(const torch::optim::Optimizer& optimizer,
                                   const NamedParameters& named) {
  std::set<const void*> held;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& tensor : group.params()) held.insert(tensor.unsafeGetTensorImpl());
  }
  NamedParameters chosen;
  for (const auto& entry : named) {
    if (held.erase(entry.second.unsafeGetTensorImpl()) > 0) chosen.push_back(entry);
  }
  if (held.empty()) return chosen;
  throw UsageError("the optimizer holds " + count_of(std::ssize(held), "tensor") +
                       " that the module does not, and so no checkpoint would",
                   "register each with register_parameter or register_module");
}

}  // namespace lockstep
