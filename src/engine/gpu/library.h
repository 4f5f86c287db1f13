#pragma once
#include <dlfcn.h>
#include <lockstep/error.h>

#include <string>

namespace lockstep {

/// A shared library that is opened at run time, so that building needs none of its files. It is
/// never closed.
class RuntimeLibrary {
 public:
  explicit RuntimeLibrary(const char* name) : name_(name), handle_(::dlopen(name, RTLD_LAZY)) {}

  [[nodiscard]] bool is_open() const { return handle_ != nullptr; }

  /// Throws Error if there is no such function.
  template <typename Function>
  [[nodiscard]] Function* find(const char* symbol) const {
    void* const address = is_open() ? ::dlsym(handle_, symbol) : nullptr;
    if (address != nullptr) return reinterpret_cast<Function*>(address);
    throw Error(std::string(name_) +
                    (is_open() ? " is too old to have " : " is missing, and so is ") + symbol,
                "install a newer one, or train on CPUs with --accelerator cpu");
  }

 private:
  const char* name_;
  void* handle_;
};

}  // namespace lockstep
