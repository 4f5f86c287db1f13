#pragma once
#include <future>
#include <vector>

#include "base/net/sockets.h"
#include "base/os/running_clock.h"
#include "cluster/link/job_link.h"
#include "cluster/rendezvous/host_search.h"

namespace lockstep {

/// Rank 0's side: tells ranks on other nodes where it listens, for as long as this object lives.
/// The directory for that, in which the job's secret is kept too, exists for at least as long.
class AddressNotice {
 public:
  /// A file that cannot be written is no error: the other ranks may not need it.
  AddressNotice(const LinkOptions& options, int port);
  AddressNotice(const AddressNotice&) = delete;
  AddressNotice& operator=(const AddressNotice&) = delete;
  ~AddressNotice();

  /// In place of a notice, frees the ranks that wait in `share_addresses`.
  static void share_failure(const LinkOptions& options, const std::string& cause);

 private:
  Path file_;
  std::vector<Path> made_;  ///< Directories, the deepest first.
};

/// The other ranks' side: everywhere that rank 0 may be.
class AddressBook {
 public:
  /// Throws Error if `share_addresses` says that rank 0 could not listen.
  explicit AddressBook(const LinkOptions& options);

  /// The best first. The list can change as names resolve and the file appears; call it often.
  [[nodiscard]] const std::vector<Endpoint>& endpoints(Seconds now);
  /// Whether the launcher gave this address, as opposed to rank 0's notice.
  [[nodiscard]] bool is_main_address(const std::string& address) const;
  /// Where it has looked, for a message.
  [[nodiscard]] std::string describe() const;

 private:
  void follow_name(Seconds now);

  std::vector<int> ports_;
  std::string name_;  ///< Empty if there is nothing to resolve.
  Path file_;         ///< Empty if there is nothing to read.
  HostSearch search_;
  std::future<std::vector<std::string>> lookup_;
  Seconds next_lookup_{0};
  Seconds next_read_{0};
  std::vector<std::string> main_addresses_;
  std::vector<Endpoint> noticed_;
  std::vector<Endpoint> endpoints_;
};

}  // namespace lockstep
