#include "cli/doctor_checks.h"

#include <ATen/Context.h>
#include <ATen/Version.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <torch/version.h>

#include <algorithm>
#include <fstream>

#include "base/console.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/version.h"
#include "cluster/link/typed_collectives.h"
#include "train/api/process_runtime.h"

namespace lockstep::cli {
namespace {

constexpr const char* kName = "the doctor's checks";

using Row = std::vector<std::string>;

struct Column {
  const char* heading;
  std::string mine;
  const char* if_different;  ///< Null where ranks are expected to differ.
};

std::string format_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  Row lines;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    lines.emplace_back(trim(line));
  }
  return join(lines, "\n");
}

void report_ranks(const Runtime& runtime) {
  const auto gpus = at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
  const std::vector<Column> columns = {
      {"rank", std::to_string(runtime.link().rank()), nullptr},
      {"host", runtime.member().host, nullptr},
      {"interface", runtime.interface().name, "check that all are on the fast network"},
      {"address", runtime.interface().address, nullptr},
      {"CPUs", std::to_string(runtime.cpus().cpus), "the slowest rank sets the pace"},
      {"threads", std::to_string(runtime.cpus().threads), "the slowest rank sets the pace"},
      {"kernels", at::get_cpu_capability(), "--deterministic holds only on one kind of processor"},
      {"GPUs", std::to_string(gpus), "check the allocation"},
      {"lockstep", version(), "run one build everywhere"},
      {"LibTorch", TORCH_VERSION, "run one build everywhere"}};
  std::vector<Row> rows(1);
  Row mine;
  for (const Column& column : columns) {
    rows[0].emplace_back(column.heading);
    mine.push_back(column.mine);
  }
  for (Row& row : gather_values(runtime.link(), kName, mine)) rows.push_back(std::move(row));
  console::info(runtime.describe() + "\n\n" + format_table(rows) + "\n");

  bool alike = true;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    std::map<std::string, std::vector<int>> ranks_with;
    for (int rank = 0; rank + 1 < std::ssize(rows); ++rank)
      ranks_with[rows[rank + 1][i]].push_back(rank);
    if (ranks_with.size() < 2 || columns[i].if_different == nullptr) continue;
    Row parts;
    for (const auto& [value, ranks] : ranks_with)
      parts.push_back(value + " on " + describe_ranks(ranks));
    console::warn(fmt::format("ranks differ in {} ({}): {}", columns[i].heading, join(parts, "; "),
                              columns[i].if_different));
    alike = false;
  }
  if (alike) console::info("All ranks are alike.");
}

void report_directory(Runtime& runtime, const Path& requested) {
  JobLink& link = runtime.link();
  const Path directory = runtime.choose_run_directory(requested);
  const Path probe = directory / link.broadcast(kName, ".lockstep-doctor-" + random_hex(8));
  if (link.rank() == 0) {
    make_directories(directory);
    replace_file(probe, "");
  }
  link.barrier(kName);
  std::vector<int> blind;
  int rank = 0;
  for (const bool sees : gather_values(link, kName, std::ifstream(probe).good())) {
    if (!sees) blind.push_back(rank);
    ++rank;
  }
  if (link.rank() != 0) return;
  remove(probe);
  const std::string name = absolute(directory).lexically_normal();
  console::info(blind.empty()
                    ? fmt::format("The run directory {} is shared by all ranks.", name)
                    : fmt::format("The run directory {} is not shared: {} cannot see it. A resume "
                                  "needs rank 0 on a host that can.",
                                  name, describe_ranks(blind)));
}

/// The median time of an all-reduce of `count` floats, each of which is checked.
double time_all_reduce(const Runtime& runtime, std::int64_t count, int rounds) {
  Group& group = runtime.group();
  const at::Tensor pattern =
      at::arange(count, at::kInt).remainder_(7).to(runtime.device(), at::kFloat);
  const at::Tensor first = at::empty({1}, at::kFloat);
  const std::int64_t size = group.size();
  const at::Tensor expected = pattern.mul(size).add_(size * (size - 1) / 2);
  std::vector<double> seconds;
  for (int round = 0; round < rounds; ++round) {
    const at::Tensor values = pattern.add(group.rank());
    group.all_reduce(kName, pattern.narrow(0, 0, 1).clone());  // Lines the ranks up.
    const at::Tensor head = values.narrow(0, 0, 1);
    group.download(kName, head, first);
    const auto began = std::chrono::steady_clock::now();
    group.all_reduce(kName, values);
    if (!values.is_cpu()) group.download(kName, head, first);
    seconds.push_back(Seconds(std::chrono::steady_clock::now() - began).count());
    if (values.equal(expected)) continue;
    throw Error(fmt::format("an all-reduce of {} floats gave a wrong sum", count),
                "try another --backend, and tell the site's administrators");
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

void report_speed(const Runtime& runtime) {
  if (runtime.group().size() == 1)
    return console::info("There is one rank, so there is no all-reduce to check.");
  constexpr std::int64_t kLarge = std::int64_t{4} << 20U;
  const double latency = time_all_reduce(runtime, 1, 31);
  const double bandwidth = kLarge * sizeof(float) / time_all_reduce(runtime, kLarge, 5);
  console::info(
      fmt::format("All-reduce is correct: latency {:.1f} us, bandwidth {:.0f} MB/s on 16 MiB.",
                  latency * 1e6, bandwidth / 1e6));
}

}  // namespace

void run_doctor_checks(const TrainerOptions& options) {
  Runtime& runtime = join_job(options, record_settings(options, nullptr));
  runtime.link().set_place(0, kName, true);
  report_ranks(runtime);
  report_directory(runtime, options.run_dir);
  report_speed(runtime);
}

}  // namespace lockstep::cli
