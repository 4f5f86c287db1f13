#include "cluster/launchers/launch.h"

// Azure ML is a scheduler only: its ranks come from Open MPI or from hand-set variables.
namespace lockstep {

std::optional<std::string> azureml_main_address(Variables& vars) {
  const std::string name = "AZ_BATCH_MASTER_NODE";  // Absent on one node.
  if (!vars.has(name)) return vars.host("AZ_BATCHAI_MPI_MASTER_NODE");
  // "address:port", where the port is Azure Batch's own.
  std::string address = vars.text(name);
  if (!address.ends_with(']')) address = address.substr(0, address.rfind(':'));
  if (address.empty()) vars.refuse(name, "has no address before its port");
  const Environment without_port{{name, address}};
  return Variables(without_port).host(name);
}

std::optional<SchedulerJob> detect_azureml_job(Variables& vars) {
  if (!vars.has("AZUREML_RUN_ID")) return std::nullopt;
  return SchedulerJob{.scheduler = "azureml", .id = safe_in_file_name(vars.text("AZUREML_RUN_ID"))};
}

}  // namespace lockstep
