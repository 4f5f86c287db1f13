#include "jobs/azureml/azureml_upload.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <lockstep/error.h>

#include <algorithm>
#include <span>
#include <vector>

#include "base/console.h"
#include "base/name_words.h"
#include "base/secrets.h"
#include "base/text.h"
#include "cluster/rendezvous/job_credentials.h"
#include "jobs/record.h"
#include "options/config_file.h"

namespace lockstep::jobs {
namespace {

using Segments = std::span<const std::string>;

/// A pattern that matches a directory matches all that is in it.
bool segments_match(Segments pattern, Segments path) {
  if (pattern.empty()) return true;
  if (path.empty()) return false;
  if (pattern.front() == "**") {
    return segments_match(pattern.subspan(1), path) || segments_match(pattern, path.subspan(1));
  }
  return ::fnmatch(pattern.front().c_str(), path.front().c_str(), 0) == 0 &&
         segments_match(pattern.subspan(1), path.subspan(1));
}

/// Only the one at the top counts, and an .amlignore takes the place of a .gitignore.
class IgnoreFile {
 public:
  explicit IgnoreFile(const Path& code)
      : file_(code / (is_there(code / ".amlignore") ? ".amlignore" : ".gitignore")),
        rules_(is_there(file_) ? read_file(file_, options::kMaxConfigBytes) : "") {}

  [[nodiscard]] const Path& file() const { return file_; }
  [[nodiscard]] std::optional<std::string> line_for(const Path& inside) const {
    return ignoring_line(rules_, inside);
  }

 private:
  Path file_;
  std::string rules_;
};

/// Within `code`: the program with its package's libraries, or an interpreter's script.
std::vector<Path> needed_files(const Plan& plan, const Path& code) {
  std::vector<Path> files;
  if (const auto script = script_of(plan.job.command)) {
    if (script->is_relative() && is_there(code / *script)) files.push_back(*script);
  }
  const auto program = uploaded_program(plan, code);
  if (!program) return files;
  files.push_back(*program);
  if (program->parent_path().filename() != "bin") return files;
  const Path libraries = program->parent_path().parent_path() / "lib";
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(code / libraries, ignored)) {
    const std::string name = entry.path().filename();
    if (name.find(".so") != std::string::npos) files.push_back(libraries / name);
  }
  return files;
}

void check_needed_files(const Plan& plan, const Path& code, const IgnoreFile& ignore) {
  for (const Path& file : needed_files(plan, code)) {
    const auto line = ignore.line_for(file);
    if (!line) continue;
    const std::string name = file.lexically_normal();
    const std::string cause =
        fmt::format("{} would not be uploaded, because of the line '{}' in {}", name, *line,
                    ignore.file().string());
    if (!plan.job.setup.empty()) return console::warn(cause + "; the --setup must make it");
    throw UsageError(cause, fmt::format("add the line '!/{}' at the end of that file, or give "
                                        "--code a directory that holds only what the job needs",
                                        name));
  }
}

bool holds_users_secrets(const Path& script) {
  if (::access(script.c_str(), R_OK) != 0) return false;
  return std::ranges::any_of(
      split(read_file(script, options::kMaxConfigBytes), '\n'), [](const std::string& line) {
        return line.find(kJobTokenVariable) == std::string::npos && redact("", line) != line;
      });
}

/// With `--code .`, the directories of earlier jobs and sweeps are within the upload. A sweep's own
/// files hold only what its trials are sent anyway.
void check_other_jobs(const Plan& plan, const Path& code, const IgnoreFile& ignore) {
  namespace fs = std::filesystem;
  constexpr std::string_view kPrivateFiles = "job.sh best.sh .sweep-private.json";
  const Path own_sweep = plan.job.job_dir.parent_path().parent_path();
  std::error_code unreadable;
  for (fs::recursive_directory_iterator entry(code, fs::directory_options::skip_permission_denied,
                                              unreadable);
       entry != fs::recursive_directory_iterator(); entry.increment(unreadable)) {
    const Path file = entry->path().lexically_relative(code);
    const Path directory = entry->path().parent_path();
    if (entry->is_directory(unreadable)) {
      if (ignore.line_for(file / "")) entry.disable_recursion_pending();
      continue;
    }
    if (!is_listed(file.filename().string(), kPrivateFiles) || ignore.line_for(file)) continue;
    const bool is_of_a_sweep = directory != own_sweep && is_there(directory / "sweep.json");
    if ((!is_job_directory(directory) && !is_of_a_sweep) || !holds_users_secrets(code / file)) {
      continue;
    }
    throw UsageError(
        fmt::format("--code would upload {}, which holds another job's secrets", file.string()),
        fmt::format("add the line '/{}' to {}",
                    (file.has_parent_path() ? file.parent_path() / "" : file).string(),
                    ignore.file().string()));
  }
}

}  // namespace

std::optional<Path> uploaded_program(const Plan& plan, const Path& code) {
  const Path program = plan.job.command.front();
  if (code.empty() || !program.has_parent_path()) return std::nullopt;
  for (const Path& base : {code, plan.work_dir}) {
    const Path file = base / program;
    if (!is_there(file)) continue;
    const Path inside =
        (std::filesystem::canonical(file.parent_path()) / file.filename()).lexically_relative(code);
    if (*inside.begin() != "..") return "." / inside;
  }
  return std::nullopt;
}

void check_upload(const Plan& plan, const Path& code) {
  const IgnoreFile ignore(code);
  check_needed_files(plan, code, ignore);
  check_other_jobs(plan, code, ignore);
}

std::optional<std::string> ignoring_line(const std::string& rules, const Path& file) {
  const std::vector<std::string> path = split(file.lexically_normal().string(), '/');
  std::optional<std::string> found;
  for (const std::string& line : split(rules, '\n')) {
    const std::string_view rule = trim(line);
    const bool lets_in = rule.starts_with('!');
    std::vector<std::string> pattern = split(rule.substr(lets_in ? 1 : 0), '/');
    if (pattern.empty() || rule.starts_with('#') || rule == "/") continue;
    if (pattern.front().empty()) {
      pattern.erase(pattern.begin());
    } else if (pattern.size() == (pattern.back().empty() ? 2 : 1)) {
      pattern.insert(pattern.begin(), "**");  // A bare name matches at any depth.
    }
    if (pattern.back().empty()) pattern.back() = "*";
    // The last match decides, even within a directory that is left out; git differs there.
    if (segments_match(pattern, path))
      found = lets_in ? std::nullopt : std::optional(std::string(rule));
  }
  return found;
}

}  // namespace lockstep::jobs
