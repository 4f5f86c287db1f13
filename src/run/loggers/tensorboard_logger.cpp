#include "run/loggers/tensorboard_logger.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <bit>
#include <set>

#include "base/os/environment.h"
#include "base/os/files.h"
#include "base/text.h"
#include "run/files/csv.h"
#include "run/files/media.h"
#include "run/loggers/event_file.h"
#include "run/loggers/provenance.h"

namespace lockstep {
namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".lockstep";
constexpr std::size_t kMostBytes = std::size_t{1} << 32U;

std::set<Path> own_files(const Path& folder) {
  std::set<Path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPrefix) && name.ends_with(kSuffix)) files.insert(entry.path());
  }
  return files;
}

class TensorBoardLogger final : public Logger {
 public:
  void begin(const LoggedRun& run) override {
    fd_.reset();
    newest_.clear();
    const Path folder = run.directory / "tensorboard";
    make_directories(folder);
    const double now = unix_seconds();
    // Readers go by name, and another host's clock may be behind.
    auto stamp = static_cast<std::int64_t>(now);
    const std::set<Path> earlier = own_files(folder);
    for (const Path& file : earlier) {
      const std::string seconds = file.filename().string().substr(kPrefix.size(), 10);
      stamp = std::max(stamp, parse_int(seconds).value_or(0) + 1);
      take_up(file, run.resumed_from_step);
    }
    file_ =
        folder / fmt::format("{}{:010}.{}.{}{}", kPrefix, stamp, host_name(), ::getpid(), kSuffix);
    fd_ = open_file(file_, O_WRONLY | O_CREAT | O_APPEND);
    size_ = 0;
    append(tensorboard::version_record(now));
    const std::int64_t step = run.resumed_from_step.value_or(0);
    if (run.resumed_from_step) append(tensorboard::start_record(now, step == 0 ? 0 : step + 1));
    if (!run.resumed_from_step && !earlier.empty()) return;
    Hyperparameters all = run.hyperparameters;
    all.insert(run.options.begin(), run.options.end());
    append(tensorboard::hparams_record(now, step, all));
  }

  void log_metrics(const LoggedStep& entry) override {
    tensorboard::Scalars scalars;
    for (const auto& [name, value] : entry.metrics) {
      const std::string tag = csv::readable(name);
      const auto scalar = static_cast<float>(value);
      if (advance(tag, entry.step, scalar)) scalars[tag] = scalar;
    }
    if (!fd_ || scalars.empty()) return;
    append(tensorboard::scalars_record(unix_seconds(entry.time), entry.step, scalars));
  }

  void log_media(const LoggedMedia& media) override {
    if (!fd_) return;
    const std::string bytes = read_file(media.file, kMostMediaBytes);
    const double now = unix_seconds();
    append(media.is_image
               ? tensorboard::image_record(now, media.step, media.name, bytes, size_of_png(bytes))
               : tensorboard::text_record(now, media.step, media.name, bytes));
  }

  void finalize(RunStatus /*status*/) override { fd_.reset(); }

 private:
  struct Point {
    std::int64_t step;
    std::uint32_t bits;
  };

  /// False for a repeat, and for an earlier step, for which readers would drop the curve after it.
  bool advance(const std::string& tag, std::int64_t step, float value) {
    const Point point{step, std::bit_cast<std::uint32_t>(value)};
    const auto [known, added] = newest_.try_emplace(tag, point);
    if (added) return true;
    Point& last = known->second;
    if (step < last.step || (step == last.step && point.bits == last.bits)) return false;
    last = point;
    return true;
  }

  /// Readers differ in what they make of a restart, so the lost steps are really removed.
  void take_up(const Path& file, std::optional<std::int64_t> resumed_from) {
    if (resumed_from == 0) {
      remove(file);
      return;
    }
    const std::string whole = read_file(file, kMostBytes);
    std::string_view rest = whole;
    std::string kept;
    while (const auto record = tensorboard::take_record(rest)) {
      const bool is_lost =
          (!record->scalars.empty() || record->has_media) && record->step > resumed_from;
      if (resumed_from && (is_lost || record->has_hparams)) continue;
      kept += record->bytes;
      for (const auto& [tag, value] : record->scalars) advance(tag, record->step, value);
    }
    if (kept.size() != whole.size()) replace_file(file, kept);
  }

  void append(const std::string& record) {
    try {
      write_all(fd_.get(), record, file_);
      size_ += std::ssize(record);
    } catch (const Error&) {  // Readers stop at a torn record, as a full disk would leave.
      if (::ftruncate(fd_.get(), size_) != 0) fd_.reset();
      throw;
    }
  }

  Path file_;
  UniqueFd fd_;
  off_t size_ = 0;
  std::map<std::string, Point> newest_;
};

}  // namespace

std::shared_ptr<Logger> make_tensorboard_logger() { return std::make_shared<TensorBoardLogger>(); }

}  // namespace lockstep
