#include "binding/job.h"

#include <ATen/ops/from_blob.h>

#include "binding/process_group.h"
#include "binding/python.h"
#include "cluster/link/gpu_errors.h"
#include "cluster/supervisor/crash.h"
#include "train/api/process_runtime.h"
#include "train/resume/rank_agreement.h"
#include "train/runtime/supervision.h"

namespace lockstep::python {
namespace {

void seed_other_generators(std::uint64_t seed) {
  const py::gil_scoped_acquire lock;
  static const py::handle seed_others =
      py::object(py::module_::import("lockstep.seeding").attr("seed_others")).release();
  seed_others(seed);
}

/// The watchdog may get here while the interpreter is stuck or gone; its caller waits only briefly.
void before_failure_exit(const std::string& report) {
  if (Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire lock;
  py::module_::import("lockstep.process").attr("before_failure_exit")(py::bytes(report));
}

/// Calls `send` without Python's lock.
template <typename Send>
auto unlocked(const Send& send) {
  const py::gil_scoped_release release;
  return send();
}

py::bytes broadcast(const Job& job, const std::string& name, const std::string& bytes, int root) {
  return unlocked([&] { return job.runtime().group().broadcast_bytes(name.c_str(), bytes, root); });
}

std::vector<py::bytes> all_gather(const Job& job, const std::string& name,
                                  const std::string& bytes) {
  const auto all =
      unlocked([&] { return job.runtime().group().all_gather_bytes(name.c_str(), bytes); });
  return {all.begin(), all.end()};
}

std::vector<double> sum(const Job& job, const std::string& name, std::vector<double> values) {
  job.runtime().group().all_reduce(name.c_str(),
                                   at::from_blob(values.data(), {std::ssize(values)}, at::kDouble));
  return values;
}

}  // namespace

Job::Job(const Options& options, const Environment& env, bool is_joined, bool is_notebook,
         std::set<int> left)
    : env_(env) {
  const LaunchPlan plan = options.plan(env);
  signals_ = {.policy = {requeue_signals(plan, options.runtime), plan.supervised,
                         is_notebook ? PyErr_SetInterrupt : nullptr},
              .left = std::move(left)};
  signals_.kept.insert(signals_.policy.requeue_signals.begin(),
                       signals_.policy.requeue_signals.end());
  if (is_joined) {
    signals_.kept.insert({SIGUSR1, SIGUSR2});
    install_crash_handler();
  }
  const SignalScope scope(signals_);
  owned_ = Runtime::start(
      options.runtime,
      {.env = env, .also_seed = seed_other_generators, .before_failure_exit = before_failure_exit},
      options.settings);
  runtime_ = is_joined ? &adopt_job(std::move(owned_)) : owned_.get();
  if (is_joined) watch_process_groups(runtime_->link());
}

Runtime& Job::runtime() const {
  if (runtime_ != nullptr) return *runtime_;
  throw Error("this call of the Trainer has ended", "use its controls only while it runs");
}

void Job::finish() {
  if (std::exchange(runtime_, nullptr) == nullptr) return;
  owned_ ? std::exchange(owned_, nullptr)->finish() : leave_job();
}

void bind_job(py::module_& module) {
  const auto link = [](const Job& job) -> JobLink& { return job.runtime().link(); };
  module.def("forget_signals", forget_signals);
  module.def("fail", fail_job, Unlocked());
  module.def("explain_gpu_error", explain_gpu_error);
  py::class_<Job>(module, "Job")
      .def(py::init<const Options&, const Environment&, bool, bool, std::set<int>>(), Unlocked())
      .def_property_readonly("rank", [=](const Job& job) { return link(job).rank(); })
      .def_property_readonly("world_size", [=](const Job& job) { return link(job).world_size(); })
      .def_property_readonly("local_rank",
                             [=](const Job& job) { return link(job).self().local_rank; })
      .def_property_readonly("local_world_size",
                             [=](const Job& job) { return link(job).node_size(); })
      .def_property_readonly("node_rank", [=](const Job& job) { return link(job).self().node; })
      .def_property_readonly("num_nodes", [=](const Job& job) { return link(job).node_count(); })
      .def_property_readonly("device", [](const Job& job) { return job.runtime().device().str(); })
      .def_property_readonly("interface",
                             [](const Job& job) { return job.runtime().interface().name; })
      .def(
          "barrier", [=](const Job& job, const std::string& name) { link(job).barrier(name); },
          Unlocked())
      .def("broadcast", broadcast)
      .def("all_gather", all_gather)
      .def("sum", sum, Unlocked())
      .def(
          "all_ranks_come",
          [](const Job& job, const std::string& occasion) {
            return all_ranks_come(job.runtime().group(), occasion);
          },
          Unlocked())
      .def(
          "put",
          [=](const Job& job, const std::string& key, const std::string& value) {
            link(job).put(key, value);
          },
          Unlocked())
      .def("get",
           [=](const Job& job, const std::string& key) {
             return py::bytes(unlocked([&] { return link(job).get(key); }));
           })
      .def("progress", [=](const Job& job) { return link(job).progress(); })
      .def("note_progress", [=](const Job& job) { link(job).note_progress(); })
      .def("set_stack", [=](const Job& job, const std::string& stack,
                            std::uint64_t progress) { link(job).set_stack(stack, progress); })
      .def("finish", &Job::finish, Unlocked());
}

}  // namespace lockstep::python
