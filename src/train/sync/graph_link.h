#pragma once
#include <ATen/core/ivalue.h>
#include <lockstep/error.h>

namespace lockstep {

/// Lets a backward pass find the object that served its forward pass. Autograd may run it on any
/// thread, and a program may keep a graph for longer than the object lives.
template <typename Owner>
class GraphLink {
 public:
  explicit GraphLink(Owner& owner) { target_->owner = &owner; }
  GraphLink(const GraphLink&) = delete;
  GraphLink& operator=(const GraphLink&) = delete;
  ~GraphLink() { target_->owner = nullptr; }

  /// For AutogradContext::saved_data.
  [[nodiscard]] c10::IValue save() const { return c10::IValue::make_capsule(target_); }

  /// Throws Error if the owner is gone.
  [[nodiscard]] static Owner& owner_of(const c10::IValue& saved) {
    Owner* const owner = static_cast<Target&>(*saved.toCapsule()).owner;
    if (owner != nullptr) return *owner;
    throw Error("a backward pass needs the other ranks, but the run that made its graph has ended",
                "detach tensors that you keep beyond a step");
  }

 private:
  struct Target : torch::CustomClassHolder {
    Owner* owner = nullptr;
  };
  c10::intrusive_ptr<Target> target_ = c10::make_intrusive<Target>();
};

}  // namespace lockstep
