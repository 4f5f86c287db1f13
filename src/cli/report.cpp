#include "run/report/report.h"

#include <lockstep/error.h>

#include "base/console.h"
#include "cli/commands.h"
#include "options/command.h"
#include "options/values.h"
#include "run/files/layout.h"

namespace lockstep::cli {

int run_report(const std::vector<std::string>& arguments) {
  Path output;
  bool force = false;
  Flags flags(
      "Writes one HTML page, which needs no network, of the curves and results of runs or of a "
      "sweep. A directory may also hold runs beneath it.");
  flags.add("output", output, "The file. Unset: report.html, in DIR if there is one DIR");
  flags.add("force", force, "Replace the file even if it is not an earlier report");
  const std::string usage = "lockstep report [--output FILE] DIR...";
  std::vector<std::string> names;
  if (parse_command(usage, arguments, flags, &names) == ParseOutcome::kAnswered) return 0;
  if (names.empty()) throw UsageError("report was given no directory", usage);

  output = options::expand_home(output);
  if (output.empty()) output = Path(names.size() == 1 ? names[0] : "") / run_file::kReport;
  write_report({names.begin(), names.end()}, output, force);
  console::info("wrote " + output.string());
  return 0;
}

}  // namespace lockstep::cli
