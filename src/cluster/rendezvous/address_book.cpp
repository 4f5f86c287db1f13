#include "cluster/rendezvous/address_book.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lockstep/error.h>

#include <algorithm>
#include <thread>

#include "base/console.h"
#include "base/hash.h"
#include "base/text.h"
#include "cluster/rendezvous/admission.h"

namespace lockstep {
namespace {

// A notice is the port, then the addresses, one to a line; or this and the reason for having none.
constexpr std::string_view kFailed = "failed: ";
constexpr std::size_t kLargestNotice = 1 << 20;

/// Empty where the job needs none.
Path notice_file(const LinkOptions& options) {
  if (options.address_directory.empty() || options.share_addresses || loopback_address(options)) {
    return {};
  }
  const std::string name = sha256_hex(options.credentials.job).substr(0, 16);
  return options.address_directory / (".lockstep-address-" + name);
}

std::vector<Endpoint> parse_notice(const std::string& text) {
  const std::vector<std::string> lines = split(text, '\n');
  const std::int64_t port = lines.empty() ? 0 : parse_int(lines.front()).value_or(0);
  if (port < 1 || port > 65535 || !text.ends_with('\n')) return {};
  std::vector<Endpoint> endpoints;
  for (std::size_t i = 1; i < lines.size(); ++i) {
    if (const auto address = numeric_address(lines[i])) {
      endpoints.push_back({*address, static_cast<int>(port)});
    }
  }
  return endpoints;
}

std::vector<Endpoint> read_notice(const Path& file) {
  // Opening the directory makes NFS forget that the file was missing a moment ago.
  std::error_code ignored;
  const std::filesystem::directory_iterator refresh(file.parent_path(), ignored);
  try {
    return parse_notice(read_file(file, kLargestNotice));
  } catch (const Error&) {
    return {};
  }
}

/// For this user alone. A reader that finds it half written reads it again a moment later.
void write_notice(const Path& file, const std::string& text) {
  ::unlink(file.c_str());
  const UniqueFd fd(::open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!fd) throw_file_error("write", file);
  write_all(fd.get(), text, file);
}

}  // namespace

AddressNotice::AddressNotice(const LinkOptions& options, int port) : file_(notice_file(options)) {
  std::error_code error;
  if (!file_.empty() || !options.credentials.directories.empty()) {
    for (Path missing = options.address_directory;
         !missing.empty() && !exists(missing, error) && !error; missing = missing.parent_path()) {
      made_.push_back(missing);
    }
    create_directories(options.address_directory, error);
  }
  const auto loopback = loopback_address(options);
  std::vector<std::string> addresses;
  if (!loopback) addresses = interface_addresses();
  if (addresses.empty()) addresses.push_back(loopback.value_or(kLoopback));
  const std::string text = fmt::format("{}\n{}\n", port, join(addresses, "\n"));
  if (options.share_addresses) options.share_addresses(text);
  if (file_.empty()) return;
  try {
    write_notice(file_, text);
  } catch (const Error& failure) {
    if (options.main_address) return;
    console::warn(fmt::format("other nodes may not find rank 0: {}", failure.what()));
  }
}

AddressNotice::~AddressNotice() {
  if (!file_.empty()) ::unlink(file_.c_str());
  for (const Path& directory : made_) ::rmdir(directory.c_str());
}

void AddressNotice::share_failure(const LinkOptions& options, const std::string& cause) {
  if (options.share_addresses) options.share_addresses(std::string(kFailed) + cause);
}

AddressBook::AddressBook(const LinkOptions& options)
    : ports_(candidate_ports(options)), file_(notice_file(options)), search_(options.hosts) {
  if (options.share_addresses) {
    const std::string text = options.share_addresses("");
    if (text.starts_with(kFailed)) {
      throw Error(text.substr(kFailed.size()), "see the message of rank 0");
    }
    noticed_ = parse_notice(text);
    if (!noticed_.empty()) ports_ = {noticed_.front().port};
  }
  const std::string main = loopback_address(options).value_or(options.main_address.value_or(""));
  if (const auto address = numeric_address(main)) {
    main_addresses_ = {*address};
  } else {
    name_ = main;
  }
}

void AddressBook::follow_name(Seconds now) {
  if (!lookup_.valid() && now >= next_lookup_) {
    // On a thread that nobody joins, because a dead name server holds a look-up for half a minute.
    std::packaged_task task([name = name_] { return resolve(name); });
    lookup_ = task.get_future();
    std::thread(std::move(task)).detach();
    if (next_lookup_ == Seconds{0}) lookup_.wait_for(std::chrono::seconds(1));
  }
  if (lookup_.valid() && lookup_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    if (auto found = lookup_.get(); !found.empty()) main_addresses_ = std::move(found);
    next_lookup_ = now + Seconds{2};  // A pod's name appears only once the pod has started.
  }
}

const std::vector<Endpoint>& AddressBook::endpoints(Seconds now) {
  if (!name_.empty()) follow_name(now);
  if (!file_.empty() && now >= next_read_) {
    if (auto found = read_notice(file_); !found.empty()) noticed_ = std::move(found);
    next_read_ = now + std::min(now / 4, Seconds{1});
  }
  endpoints_.clear();
  for (const std::string& address : main_addresses_) {
    for (const int port : ports_) endpoints_.push_back({address, port});
  }
  endpoints_.insert(endpoints_.end(), noticed_.begin(), noticed_.end());
  if (!noticed_.empty()) return endpoints_;
  for (const std::string& address : search_.addresses(now)) {
    for (const int port : ports_) endpoints_.push_back({address, port});
  }
  return endpoints_;
}

bool AddressBook::is_main_address(const std::string& address) const {
  return std::ranges::find(main_addresses_, address) != main_addresses_.end();
}

std::string AddressBook::describe() const {
  std::vector<std::string> places;
  if (!main_addresses_.empty()) {
    const std::string addresses = join(main_addresses_, ", ");
    places.push_back(fmt::format("tried {} at {} {}",
                                 name_.empty() ? addresses : name_ + " (" + addresses + ")",
                                 ports_.size() == 1 ? "port" : "ports", fmt::join(ports_, ", ")));
  } else if (!name_.empty()) {
    places.push_back(fmt::format("the name {} does not resolve", name_));
  }
  if (!noticed_.empty()) {
    std::vector<std::string> addresses;
    for (const Endpoint& endpoint : noticed_) addresses.push_back(endpoint.address);
    places.push_back(
        fmt::format("tried {} at port {}", join(addresses, ", "), noticed_.front().port));
  } else if (!file_.empty()) {
    places.push_back(fmt::format("rank 0 has left no address in {}", file_.parent_path().string()));
  }
  return places.empty() ? "no address was given" : join(places, "; ");
}

}  // namespace lockstep
