#include <lockstep/error.h>

#include "base/console.h"
#include "base/hash.h"
#include "base/version.h"
#include "binding/python.h"
#include "binding/signal_scope.h"

namespace lockstep::python {
namespace {

template <typename... Arguments>
void set_exception(const char* name, Arguments&&... arguments) {
  const py::object type = py::module_::import("lockstep.errors").attr(name);
  py::set_error(type, type(std::forward<Arguments>(arguments)...));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 sets the signature.
void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Stopped& stopped) {
    console::warn(stopped.what());
    set_exception("Stopped", stopped.signal);
  } catch (const UsageError& error) {
    set_exception("UsageError", error.what());
  } catch (const Error& error) {
    set_exception("Error", error.what());
  }
}

}  // namespace
}  // namespace lockstep::python

PYBIND11_MODULE(_engine, module) {
  using namespace lockstep;
  python::py::register_local_exception_translator(python::translate);
  module.attr("VERSION") = std::string(version());
  module.def("warn", console::warn);
  module.def("derive_seed",
             [](std::int64_t seed, std::int64_t use, std::int64_t epoch, std::int64_t number) {
               return derive_seed({seed, use, epoch, number});
             });
  module.def("bind_worker_to_parent", python::bind_worker_to_parent);
  module.def("die_with_parent", python::die_with_parent);
  python::bind_options(module);
  python::bind_job(module);
  python::bind_feeds(module);
  python::bind_model(module);
  python::bind_sums(module);
  python::bind_call(module);
}
