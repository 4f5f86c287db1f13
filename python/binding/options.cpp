#include "binding/options.h"

#include <lockstep/flags.h>

#include "base/console.h"
#include "base/text.h"
#include "binding/python.h"
#include "options/flag.h"
#include "options/help.h"
#include "options/trainer_flags.h"
#include "run/files/summary.h"
#include "train/api/resolve.h"
#include "train/runtime/job_identity.h"
#include "train/runtime/placement.h"
#include "train/runtime/supervision.h"

namespace lockstep::python {
namespace {

using GivenFlags = std::map<std::string, options::Flag::Value>;

void show_help(TrainerOptions& trainer, Flags& own, const std::set<std::string>& refused) {
  options::FlagList flags = options::all_flags(trainer, &own);
  std::erase_if(flags, [&](const options::Flag& flag) { return refused.contains(flag.name); });
  std::ranges::find(flags, "deterministic", &options::Flag::name)->help =
      "With --global-batch-size, the same bits on any number of ranks";
  console::info(options::format_help("python -m lockstep [FLAGS] SCRIPT [ARGUMENTS]",
                                     options::FlagSet::of(own).description, flags));
}

/// For `python -m lockstep`. Nothing if --help or --version was answered.
std::optional<GivenFlags> parse_flags(const std::vector<std::string>& arguments, bool is_quiet,
                                      const std::set<std::string>& refused) {
  std::string blocks;
  Path root;
  Flags own(
      "Runs the script, or -m MODULE, with lockstep's Trainer in place of Lightning's. These\n"
      "flags beat the script's arguments; where neither is given, Lightning's default holds.");
  own.add("sharded-blocks", blocks, "A comma list of the module classes that fsdp divides");
  own.add("default-root-dir", root, "Where Lightning's own loggers and checkpoints go");
  TrainerOptions trainer;
  if (std::ranges::any_of(arguments, options::asks_for_help)) {
    show_help(trainer, own, refused);
    return std::nullopt;
  }
  if (parse_command_line("python -m lockstep", arguments, trainer, own) ==
      ParseOutcome::kAnswered) {
    return std::nullopt;
  }
  const options::FlagSet& set = options::FlagSet::of(own);
  if (!is_quiet && !set.old_spellings.empty()) {
    console::warn("old spellings still work: " + join(set.old_spellings, "; "));
  }
  GivenFlags given;
  for (const options::Flag& flag : options::all_flags(trainer, &own)) {
    if (set.given.at(flag.name)) given[flag.name] = flag.get();
  }
  return given;
}

Path default_directory(const Options& options, const LaunchPlan& plan, const Environment& env) {
  return default_run_directory(plan, options.settings, options.runtime.program, env);
}

/// Ranks also get the variables that Lightning's launcher sets, which scripts and libraries read.
LaunchPlan plan_ranks(const Options& options, const Environment& env) {
  LaunchPlan plan = options.plan(env);
  for (Environment& added : plan.ranks_to_start) {
    for (const std::string name : {"LOCAL_RANK", "NODE_RANK", "WORLD_SIZE"}) {
      if (const std::string value = added["LOCKSTEP_" + name]; !value.empty()) added[name] = value;
    }
  }
  return plan;
}

std::optional<std::int64_t> stored_script_seed(const Path& run_dir) {
  return parse_int(read_hparams(run_dir)["script-seed"]);
}

void bind_place(py::module_& module) {
  const auto of = [](auto field) {
    return [field](const LaunchPlan& plan) { return plan.topology.*field; };
  };
  py::class_<LaunchPlan>(module, "Place", py::module_local())
      .def_property_readonly("rank", of(&Topology::rank))
      .def_property_readonly("world_size", of(&Topology::world_size))
      .def_property_readonly("local_rank", of(&Topology::local_rank))
      .def_property_readonly("local_world_size", of(&Topology::local_world_size))
      .def_property_readonly("node_rank", of(&Topology::node_rank))
      .def_property_readonly("num_nodes", of(&Topology::num_nodes))
      .def_property_readonly("launch_id", of(&Topology::launch_id))
      .def_readonly("supervised", &LaunchPlan::supervised)
      .def_property_readonly("starts_ranks",
                             [](const LaunchPlan& plan) { return !plan.ranks_to_start.empty(); })
      .def_property_readonly("scheduler_job",
                             [](const LaunchPlan& plan) { return plan.job ? plan.job->id : ""; });
}

}  // namespace

Options::Options(const std::vector<std::string>& flags,
                 const std::map<std::string, std::string>& recorded, std::string program) {
  Flags none;
  (void)parse_command_line("lockstep.Trainer", flags, trainer, none);
  (void)resolve_checkpoints(trainer);
  runtime = resolve_runtime(trainer);
  runtime.program = std::move(program);
  settings = record_settings(trainer, nullptr);
  for (const auto& [name, json] : recorded) settings.at(name).json = json;
}

LaunchPlan Options::plan(const Environment& env) const {
  return Placement(runtime.gpus, env, find_gpus_before_fork).plan(runtime.launch);
}

void bind_options(py::module_& module) {
  module.def("parse_flags", parse_flags);
  module.def("stored_script_seed", stored_script_seed);
  module.def("supervised_variables", supervised_variable_names);
  module.def("has_started_gpu_driver", has_started_gpu_driver);
  bind_place(module);
  py::class_<Options>(module, "Options")
      .def(py::init<const std::vector<std::string>&, const std::map<std::string, std::string>&,
                    std::string>())
      .def_property_readonly("timeout",
                             [](const Options& self) { return self.runtime.timeout.count(); })
      .def("place", &Options::plan)
      .def("variables_of_ranks",
           [](const Options& self, const Environment& env) {
             const LaunchPlan plan = plan_ranks(self, env);
             return variables_of_ranks(plan, env, default_directory(self, plan, env));
           })
      .def("supervise", [](const Options& self, const Environment& env,
                           const std::vector<std::string>& command) {
        const LaunchPlan plan = plan_ranks(self, env);
        for (const std::string& warning : plan.warnings) {
          if (plan.topology.rank == 0) console::warn(warning);
        }
        become_supervisor({command.front(), command, env}, plan, self.runtime,
                          default_directory(self, plan, env));
      });
}

}  // namespace lockstep::python
