#include "cluster/elastic/board.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/os/file_time.h"
#include "base/text.h"
#include "cluster/elastic/lease.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Applicant, id, job, host, node, order, ranks,
                                                addresses, port, free_port, may_found, has_seen_job,
                                                is_new, wants, follows, via, among, ending, cause)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Generation, number, members, address, token, run_id,
                                                restarts, cause, repeats, exit_status)

namespace {

constexpr std::string_view kGeneration = "generation-";
constexpr std::string_view kNode = "node-";
constexpr double kLongestSilence = 3;
constexpr std::size_t kMostBoardBytes = std::size_t{64} << 20U;

// A notice is named after the generation that it calls for, which is all that ranks are told.
Path notice_for(const Path& successor, Board::Notice notice) {
  constexpr std::array kKinds = {"failed-before-", "regroup-for-", "advanced-before-"};
  const char* const kind = kKinds.at(static_cast<std::size_t>(notice));
  return successor.parent_path() / (kind + successor.filename().string());
}

template <typename Record>
Record read_record(const Path& file) {
  try {
    return parse_shallow_json(read_file(file, kMostBoardBytes)).get<Record>();
  } catch (const nlohmann::json::exception&) {
    throw Error(file.string() + " is damaged",
                "stop all nodes of the job, and remove " + file.parent_path().string());
  }
}

}  // namespace

void check_lease(const Path& successor) {
  if (modified_at(successor) == 0) return;
  throw Error("the job has gone on without this rank, so it writes nothing more",
              "none is needed; its node joins again if it can");
}

void tell_of_advance(const Path& successor) {
  (void)open_file(notice_for(successor, Board::Notice::kAdvanced), O_WRONLY | O_CREAT);
}

bool is_regrouping(const Path& successor) {
  return modified_at(notice_for(successor, Board::Notice::kRegroup)) != 0;
}

Board::Board(const Path& directory, std::string own_id)
    : directory_(absolute(directory)), own_id_(std::move(own_id)) {
  make_directories(directory_.parent_path());
  if (::mkdir(directory_.c_str(), 0700) != 0 && errno != EEXIST)
    throw_file_error("create", directory_);
}

Board::~Board() { ::unlink((directory_ / fmt::format("{}{}", kNode, own_id_)).c_str()); }

Path Board::path_of(std::int64_t generation) const {
  return directory_ / fmt::format("{}{}", kGeneration, generation);
}

Path Board::write_draft(const std::string& text) const {
  Path draft = directory_ / ("draft-" + own_id_);
  ::unlink(draft.c_str());
  write_all(open_file(draft, O_WRONLY | O_CREAT | O_EXCL).get(), text, draft);
  return draft;
}

void Board::post(const Applicant& self) {
  const Path file = directory_ / fmt::format("{}{}", kNode, own_id_);
  if (::rename(write_draft(json_line(self)).c_str(), file.c_str()) != 0)
    throw_file_error("write", file);
}

std::vector<Applicant> Board::posted(bool lately) const {
  const double now = modified_at(directory_ / fmt::format("{}{}", kNode, own_id_));
  std::vector<Applicant> all;
  for (const auto& entry : std::filesystem::directory_iterator(directory_)) {
    if (!entry.path().filename().string().starts_with(kNode)) continue;
    const double at = modified_at(entry.path());
    try {
      if ((now - at < kLongestSilence) == lately)
        all.push_back(read_record<Applicant>(entry.path()));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has left, or is being replaced.
    }
  }
  std::ranges::sort(all, {}, [](const Applicant& one) {
    return std::tie(one.is_new, one.order, one.node, one.id);
  });
  return all;
}

Generation Board::latest() const {
  std::int64_t highest = 0;
  for (const auto& entry : std::filesystem::directory_iterator(directory_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kGeneration)) continue;
    highest = std::max(highest, parse_int(name.substr(kGeneration.size())).value_or(0));
  }
  return read(highest).value_or(Generation{});
}

std::optional<Generation> Board::read(std::int64_t number) const {
  if (modified_at(path_of(number)) == 0) return std::nullopt;
  return read_record<Generation>(path_of(number));
}

// Of all ways to make a file only if there is none, link() alone is atomic on NFS and shows it
// whole.
void Board::propose(const Generation& generation) const {
  const Path draft = write_draft(json_line(generation));
  sync_path(draft);
  const Path file = path_of(generation.number);
  if (::link(draft.c_str(), file.c_str()) != 0 && errno != EEXIST) throw_file_error("link", file);
  ::unlink(draft.c_str());
}

void Board::give(Notice notice, std::int64_t generation) const {
  (void)open_file(notice_for(path_of(generation + 1), notice), O_WRONLY | O_CREAT);
}

bool Board::has(Notice notice, std::int64_t generation) const {
  return modified_at(notice_for(path_of(generation + 1), notice)) != 0;
}

}  // namespace lockstep
