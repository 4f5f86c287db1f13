#include "run/files/metrics_csv.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>

#include "base/console.h"
#include "base/hash.h"
#include "run/files/metrics_table.h"

namespace lockstep {
namespace {

constexpr std::size_t kMaxBytes = std::size_t{1} << 32U;

bool write_at(int fd, std::string_view bytes, std::size_t offset) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(written));
    offset += static_cast<std::size_t>(written);
  }
  return true;
}

bool truncate_to(int fd, std::size_t size) {
  return ::ftruncate(fd, static_cast<off_t>(size)) == 0;
}

}  // namespace

MetricsCsv::MetricsCsv(Path file, std::int64_t resume_step) : file_(std::move(file)) {
  MetricsTable table = resume_step > 0 ? load() : MetricsTable();
  table.drop_after(resume_step);
  store(std::move(table));
}

MetricsCsv::~MetricsCsv() = default;

MetricsTable MetricsCsv::load() const {
  if (::access(file_.c_str(), F_OK) != 0 && errno == ENOENT) return {};
  const std::string text = read_file(file_, kMaxBytes);
  MetricsTable table(text);
  if (table.skipped_lines()) {
    const Path copy = Path(file_) += ".old-" + sha256_hex(text).substr(0, 8);
    replace_file(copy, text);
    console::warn(
        fmt::format("{} has text that is no row of metrics, and goes on without it; {} "
                    "is the file as it was",
                    file_.string(), copy.string()));
  }
  return table;
}

void MetricsCsv::store(MetricsTable table) {
  const std::string text = table.text();
  tail_.reset();
  replace_file(file_, text);
  fd_ = std::make_shared<const UniqueFd>(open_file(file_, O_WRONLY));
  size_ = text.size();
  table.keep_only_newest();
  tail_ = std::make_unique<MetricsTable>(std::move(table));
}

void MetricsCsv::replace_end(std::string_view old_end, std::string_view new_end) {
  const int fd = fd_->get();
  const std::size_t offset = size_ - old_end.size();
  // Until the file is cut, a shorter row is followed by blank lines, which readers skip.
  std::string padded(new_end);
  const bool shrinks = new_end.size() < old_end.size();
  if (shrinks) padded.resize(old_end.size(), '\n');
  if (write_at(fd, padded, offset) && (!shrinks || truncate_to(fd, offset + new_end.size()))) {
    size_ = offset + new_end.size();
    return;
  }
  const int error = errno;
  if (write_at(fd, old_end, offset)) truncate_to(fd, size_);  // A full disk leaves no torn row.
  tail_.reset();
  errno = error;
  throw_file_error("write", file_);
}

void MetricsCsv::write(std::int64_t step, std::int64_t epoch,
                       const std::map<std::string, double>& values) {
  const std::scoped_lock lock(mutex_);
  if (!tail_ || !tail_->has_columns_for(values) || step < tail_->newest_step().value_or(step)) {
    MetricsTable table = load();
    table.merge(step, epoch, values);
    store(std::move(table));
    return;
  }
  const std::string old_row = tail_->newest_step() == step ? tail_->newest_line() : "";
  tail_->merge(step, epoch, values);
  tail_->keep_only_newest();
  replace_end(old_row, tail_->newest_line());
}

void MetricsCsv::sync() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const UniqueFd> fd = fd_;
  lock.unlock();
  if (::fsync(fd->get()) != 0 && errno != EINVAL && errno != ENOTSUP) {
    throw_file_error("sync", file_);
  }
}

}  // namespace lockstep
