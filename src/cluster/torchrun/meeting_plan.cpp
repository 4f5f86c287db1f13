#include "cluster/torchrun/meeting_plan.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/net/handshake.h"
#include "base/text.h"

namespace lockstep {
namespace {

using Value = RunFlags::Value;

constexpr int kStaticPort = 29500;
constexpr int kC10dPort = 29400;

struct Address {
  std::optional<std::string> host;
  std::optional<int> port;
};

std::string read_host(const Value& value) {
  std::string_view host = trim(value.text);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty() || host.find_first_of(" \t\r\n/,[]") != std::string_view::npos ||
      std::ranges::count(host, ':') == 1) {
    value.refuse(fmt::format("'{}' is not a host", value.text),
                 "give one host's name or IP address");
  }
  return std::string(host);
}

Address read_endpoint(const RunFlags& flags) {
  const Value* const value = flags.find("rdzv-endpoint");
  if (value == nullptr || trim(value->text).empty()) return {};
  const std::string& text = value->text;
  const auto colon = text.rfind(':');
  const bool has_port = std::ranges::count(text, ':') == 1 || text.find("]:") != std::string::npos;
  if (!has_port) return {.host = read_host(*value)};
  return {read_host(value->part(text.substr(0, colon))),
          value->part(text.substr(colon + 1)).whole_number(0, 65535)};
}

void read_nodes(const Value& value, MeetingPlan& plan) {
  const auto colon = value.text.find(':');
  const int least = plan.nodes = value.part(value.text.substr(0, colon)).whole_number(1, kMaxNodes);
  if (colon == std::string::npos) return;
  plan.nodes = value.part(value.text.substr(colon + 1)).whole_number(least, kMaxNodes);
  if (least < plan.nodes) plan.min_nodes = least;
}

bool is_c10d(const RunFlags& flags) {
  const Value* const value = flags.find("rdzv-backend");
  const std::string name = value != nullptr ? to_lower(trim(value->text)) : "static";
  if (name != "static" && name != "c10d") {
    value->refuse("lockstep run has no such rendezvous", "use static or c10d");
  }
  return name == "c10d";
}

void read_settings(const Value& value, MeetingPlan& plan) {
  for (const std::string& item : split(value.text, ',')) {
    const auto equals = std::min(item.find('='), item.size());
    const std::string key(trim(item.substr(0, equals)));
    const Value setting =
        value.part(to_lower(trim(item.substr(std::min(equals + 1, item.size())))));
    const std::string& text = setting.text;
    if (key == "join_timeout" || key == "timeout") {
      plan.join_timeout = setting.seconds();
    } else if (key == "last_call_timeout") {
      plan.last_call = setting.seconds();
    } else if (key == "read_timeout") {
      plan.silence_limit = std::chrono::seconds(setting.whole_number(2, 1'000'000'000));
    } else if (key == "is_host") {
      plan.is_host = text == "1" || text == "true" || text == "t" || text == "yes" || text == "y";
      if (plan.is_host == false && text != "0" && text != "false" && text != "f" && text != "no" &&
          text != "n") {
        value.refuse("is_host is neither true nor false", "give is_host=1 or is_host=0");
      }
    } else {
      value.refuse(
          fmt::format("lockstep run has no setting '{}'", key),
          "leave it out; it has join_timeout, last_call_timeout, read_timeout and is_host");
    }
  }
}

void warn_of_unused(const RunFlags& flags, std::initializer_list<const char*> names,
                    std::string_view reason, MeetingPlan& plan) {
  for (const char* const name : names) {
    if (const Value* const value = flags.find(name)) {
      plan.warnings.push_back(fmt::format("{} has no effect {}", value->origin, reason));
    }
  }
}

// Returns whether each of srun's tasks is one node of this job.
bool count_nodes(const RunFlags& flags, const std::optional<Topology>& srun, MeetingPlan& plan) {
  if (const Value* const nodes = flags.find("nnodes")) {
    read_nodes(*nodes, plan);
    if (plan.nodes > 1 && flags.has("standalone")) {
      nodes->refuse("--standalone means one node", "leave out --standalone, or --nnodes");
    }
    return srun && plan.nodes > 1 && srun->world_size >= plan.min_nodes.value_or(plan.nodes) &&
           srun->world_size <= plan.nodes;
  }
  if (!srun || srun->world_size == 1 || flags.has("standalone")) return false;
  if (const int nodes = srun->num_nodes.value_or(srun->world_size); nodes != srun->world_size) {
    throw UsageError(fmt::format("srun started lockstep run {} times on {}, but it is meant to run "
                                 "once on each node",
                                 srun->world_size, count_of(nodes, "node")),
                     "give srun --ntasks-per-node=1; or add --standalone, to make each task a job "
                     "of its own");
  }
  plan.nodes = srun->world_size;
  return true;
}

Address read_static_address(const RunFlags& flags, MeetingPlan& plan) {
  Address address = read_endpoint(flags);
  if (address.host) {
    warn_of_unused(flags, {"master-addr"}, "beside --rdzv-endpoint", plan);
  } else if (const Value* const host = flags.find("master-addr")) {
    address.host = read_host(*host);
  }
  if (address.port) {
    warn_of_unused(flags, {"master-port"}, "beside --rdzv-endpoint", plan);
  } else if (const Value* const port = flags.find("master-port")) {
    address.port = port->whole_number(0, 65535);
  }
  if (const Value* const rank = flags.find("node-rank")) {
    plan.node_rank = rank->whole_number(0, kMaxNodes);
    if (plan.node_rank >= plan.nodes) {
      rank->refuse("the job has " + count_of(plan.nodes, "node"),
                   "number the nodes from 0, and give --nnodes on each");
    }
  }
  return address;
}

void take_defaults_from_srun(const Topology& srun, bool c10d, Address& address, MeetingPlan& plan) {
  if (!plan.node_rank && !(c10d && address.host)) plan.node_rank = srun.rank;
  if (!address.host && !srun.main_address) {
    throw UsageError("Slurm's variables do not say which host has the first task",
                     "give --master-addr");
  }
  if (!address.host && !address.port) {
    address.port = srun.main_port;
    if (!address.port) plan.ports = ports_of_job("nodes of " + srun.launch_id);
    if (plan.job.empty()) plan.job = srun.launch_id;
  }
  if (!address.host) address.host = srun.main_address;
}

}  // namespace

MeetingPlan plan_meeting(const RunFlags& flags, const std::optional<Topology>& srun) {
  MeetingPlan plan;
  const bool follows_srun = count_nodes(flags, srun, plan);
  const bool c10d = is_c10d(flags);
  if (const Value* const settings = flags.find("rdzv-conf")) read_settings(*settings, plan);
  if (const Value* const id = flags.find("rdzv-id"); id != nullptr && id->text != "none") {
    plan.job = plan.run_id = id->text;
  }

  Address address;
  if (flags.has("standalone")) {
    warn_of_unused(flags, {"master-addr", "master-port", "rdzv-endpoint"}, "with --standalone",
                   plan);
  } else if (c10d) {
    warn_of_unused(flags, {"master-addr", "master-port", "node-rank"}, "with --rdzv-backend c10d",
                   plan);
    const Address endpoint = read_endpoint(flags);
    if (plan.nodes > 1) address = endpoint;
  } else {
    address = read_static_address(flags, plan);
  }
  if (srun && follows_srun) {
    take_defaults_from_srun(*srun, c10d, address, plan);
  } else if (srun && plan.nodes > 1 && !plan.node_rank && !address.host) {
    throw UsageError(fmt::format("--nnodes is {}, but srun started {}", plan.nodes,
                                 count_of(srun->world_size, "task")),
                     fmt::format("give srun --nodes={} --ntasks-per-node=1", plan.nodes));
  }

  plan.host = plan.master_address = address.host.value_or(plan.host);
  if (const Value* const own = flags.find("local-addr")) plan.master_address = read_host(*own);
  if (!c10d && !plan.node_rank) plan.node_rank = 0;
  if (plan.nodes == 1) {
    if (address.port != 0) plan.master_port = address.port;
  } else if (address.port == 0) {
    throw UsageError(fmt::format("{} nodes cannot meet at port 0", plan.nodes),
                     "give the same port, such as 29400, on every node");
  } else if (plan.ports.empty()) {
    plan.ports = {address.port.value_or(c10d ? kC10dPort : kStaticPort)};
    if (!c10d) plan.master_port = plan.ports.front();
  }
  return plan;
}

}  // namespace lockstep
