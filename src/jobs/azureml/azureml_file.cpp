#include "jobs/azureml/azureml_file.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <yaml-cpp/emitter.h>

#include <nlohmann/json.hpp>

#include "base/secrets.h"
#include "base/text.h"
#include "base/utf8.h"
#include "jobs/azureml/azureml_upload.h"
#include "jobs/plan/quantities.h"
#include "jobs/record.h"
#include "jobs/script.h"
#include "jobs/shell.h"
#include "options/values.h"

namespace lockstep::jobs {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kSchema =
    "https://azuremlschemas.azureedge.net/latest/commandJob.schema.json";
constexpr const char* kDefaultImage = "mcr.microsoft.com/azureml/openmpi4.1.0-ubuntu22.04";

/// Quoted unless no reader could take it for a number, a date, a truth value or null.
void emit_text(YAML::Emitter& out, const std::string& text) {
  if (!is_utf8(text)) {
    throw UsageError(options::in_quotes(redact("", text)) + " is not UTF-8, as a job file must be",
                     "rename it, or pass such bytes in a file");
  }
  const auto is_printable = [](char c) { return c >= ' ' && c <= '~'; };
  const bool is_word = !text.empty() && (std::isalpha(static_cast<unsigned char>(text[0])) != 0 ||
                                         text[0] == '/' || text[0] == '$');
  const bool is_plain = is_word && std::ranges::all_of(text, is_printable) &&
                        !text.ends_with(' ') && !options::read_bool(text) &&
                        to_lower(text) != "null";
  if (!is_plain) out << YAML::DoubleQuoted;
  out << text;
}

void emit(YAML::Emitter& out, const Json& value) {
  if (value.is_string()) return emit_text(out, value.get<std::string>());
  if (value.is_number()) {
    out << value.get<std::int64_t>();
    return;
  }
  out << YAML::BeginMap;
  for (const auto& member : value.items()) {
    emit_text(out, member.key());
    emit(out, member.value());
  }
  out << YAML::EndMap;
}

/// Absolute, since az reads a relative path from the job file's directory.
Path local_path(const Plan& plan, const std::string& flag, const Path& path) {
  if (is_there(plan.work_dir / path)) return fs::canonical(plan.work_dir / path);
  throw UsageError(fmt::format("{} names {}, which does not exist", flag, path.string()),
                   "check its path");
}

std::string registered(const std::string& name) {
  return name.starts_with("azureml:") ? name : "azureml:" + name;
}

Json environment(const Plan& plan) {
  const AzureMlOptions& azure = plan.job.azureml;
  if (azure.environment.empty()) {
    Json built{{"image", azure.image.empty() ? kDefaultImage : azure.image}};
    if (!azure.conda_file.empty()) {
      built["conda_file"] = local_path(plan, "--conda-file", azure.conda_file).string();
    }
    return built;
  }
  if (!azure.image.empty() || !azure.conda_file.empty()) {
    throw UsageError("--environment cannot be combined with --image or --conda-file",
                     "name a registered environment, or describe a new one");
  }
  const std::string name = registered(azure.environment);
  const bool has_version = name.find_first_of(":@/", sizeof "azureml") != std::string::npos;
  return has_version ? name : name + "@latest";
}

Json input(const Plan& plan, const std::string& name, const std::string& where) {
  if (where.starts_with("azureml:") || where.find("://") != std::string::npos) {
    const bool names_a_file = where.find("://") != std::string::npos && Path(where).has_extension();
    return {{"type", names_a_file ? "uri_file" : "uri_folder"}, {"path", where}};
  }
  const Path path = local_path(plan, "--input " + name, options::expand_home(where));
  return {{"type", fs::is_directory(path) ? "uri_folder" : "uri_file"}, {"path", path.string()}};
}

/// A relative --run-dir would be on a node's own disk, and lost with the node.
void put_run_dir_in_outputs(std::vector<std::string>& words) {
  for (const auto& [index, offset] : run_dir_arguments(words)) {
    const std::string value = words[index].substr(offset);
    if (value.starts_with('/') || value.find("://") != std::string::npos) continue;
    words[index].insert(offset, fmt::format("${{{{outputs.{}}}}}/", kRunsOutput));
  }
}

/// Serverless compute would otherwise bill for nodes without GPUs.
void check_gpus(const Job& job) {
  const AzureMlOptions& azure = job.azureml;
  if (job.gpus_per_node == 0 || !azure.compute.empty()) return;
  // The names of all of Azure's sizes with GPUs start so.
  if (to_lower(azure.instance_type).starts_with("standard_n")) return;
  throw UsageError(
      fmt::format("the job asks for {} on each node, but {} has none",
                  count_of(job.gpus_per_node, "GPU"),
                  azure.instance_type.empty() ? "the size that serverless compute picks"
                                              : "--instance-type " + azure.instance_type),
      "name a cluster with --compute, or a size such as --instance-type Standard_NC24ads_A100_v4");
}

std::string command(const Plan& plan, const Path& code) {
  Job job = plan.job;
  const auto place = [](const std::string& kind, const std::string& name, const std::string&) {
    return "\"${{" + kind + "." + name + "}}\"";
  };
  std::vector<std::string> steps{
      fmt::format("export {}={}", kRunRootVariable, place("outputs", kRunsOutput, ""))};
  for (const std::string& setup : job.setup) steps.push_back("eval " + shell_word(setup));
  if (const auto program = uploaded_program(plan, code)) {
    job.command.front() = *program;
    steps.push_back(shell_line({"chmod", "+x", *program}));  // An upload loses the mode.
  }
  put_run_dir_in_outputs(job.command);
  steps.push_back("exec " + command_text(job, place));
  return join(steps, " && ");
}

}  // namespace

std::vector<ArgumentPlace> run_dir_arguments(const std::vector<std::string>& words) {
  std::vector<ArgumentPlace> places;
  for (std::size_t at = 1; at < words.size(); ++at) {
    const std::string flag = split_assignment(words[at]).first;
    if (flag != "--run-dir" && flag != "--run_dir") continue;
    const auto place =
        flag == words[at] ? ArgumentPlace{at + 1, 0} : ArgumentPlace{at, flag.size() + 1};
    if (place.index < words.size() && words[place.index].find("${{") == std::string::npos) {
      places.push_back(place);
    }
  }
  return places;
}

std::string azureml_job_file(const Plan& plan) {
  const Job& job = plan.job;
  const AzureMlOptions& azure = job.azureml;
  if (azure.distribution != "pytorch" && azure.distribution != "mpi") {
    throw UsageError("there is no distribution " + options::in_quotes(azure.distribution),
                     "use pytorch or mpi");
  }
  const Path code = azure.code.empty() ? Path() : local_path(plan, "--code", azure.code);
  if (!code.empty() && !fs::is_directory(code)) {
    throw UsageError(fmt::format("--code {} is not a directory", azure.code.string()),
                     "name the directory that holds the program");
  }
  check_gpus(job);
  if (!code.empty()) check_upload(plan, code);
  Json file{
      {"$schema", kSchema},
      {"type", "command"},
      {"display_name", job.job_name},
      {"experiment_name", azure.experiment.empty() ? plain_name(job.job_name) : azure.experiment}};
  if (!code.empty()) file["code"] = code.string();
  file["command"] = command(plan, code);
  file["environment"] = environment(plan);
  for (const std::string& item : job.env) {
    const auto [name, value] = split_assignment(item);
    file["environment_variables"][name] = value;
  }
  if (!azure.compute.empty()) file["compute"] = registered(azure.compute);
  file["resources"]["instance_count"] = job.num_nodes;
  if (!azure.instance_type.empty()) file["resources"]["instance_type"] = azure.instance_type;
  if (plan.tasks() > 1 || azure.distribution == "mpi") {
    file["distribution"] = {{"type", azure.distribution},
                            {"process_count_per_instance", plan.tasks_per_node()}};
  }
  if (job.time && job.time->count() > 0) file["limits"]["timeout"] = job.time->count();
  for (const std::string& item : job.inputs) {
    const auto [name, where] = split_assignment(item);
    file["inputs"][name] = input(plan, name, where);
  }
  for (const std::string& item : job.outputs) {
    const auto [name, where] = split_assignment(item);
    // Mounted, and not uploaded at the end, so that what is written survives a pre-emption.
    file["outputs"][name] = {{"type", "uri_folder"}, {"mode", "rw_mount"}};
    if (!where.empty()) file["outputs"][name]["path"] = where;
  }
  YAML::Emitter out;
  out.SetOutputCharset(YAML::EscapeNonAscii);
  emit(out, file);
  return std::string(out.c_str()) + "\n";
}

}  // namespace lockstep::jobs
