#pragma once
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include <utility>

/// The loops run without Python's lock, as autograd demands, and take it for each call back.
namespace lockstep::python {

namespace py = pybind11;

using Unlocked = py::call_guard<py::gil_scoped_release>;

template <typename Result = void, typename... Arguments>
Result call_method(const py::handle& object, const char* method, Arguments&&... arguments) {
  const py::gil_scoped_acquire lock;
  const py::object result = object.attr(method)(std::forward<Arguments>(arguments)...);
  if constexpr (!std::is_void_v<Result>) return result.cast<Result>();
}

// The parts of the module. lockstep/_engine.pyi describes each as Python sees it.
void bind_options(py::module_& module);
void bind_job(py::module_& module);
void bind_call(py::module_& module);
void bind_feeds(py::module_& module);
void bind_model(py::module_& module);
void bind_sums(py::module_& module);

}  // namespace lockstep::python
