#include "vision/listing/collectives.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <future>

#include "base/console.h"
#include "base/error_text.h"
#include "base/os/environment.h"
#include "base/text.h"
#include "vision/images/codecs/decoder.h"
#include "vision/images/codecs/fields.h"
#include "vision/images/image_file.h"
#include "vision/images/value_range.h"

namespace lockstep::vision {
namespace {

enum Status : char { kDone = 'd', kMisuse = 'u', kFailure = 'f' };

/// What `work` returned or threw, as text that can be sent.
std::string attempt(const std::function<std::string()>& work) {
  try {
    return static_cast<char>(kDone) + work();
  } catch (const UsageError& error) {
    return static_cast<char>(kMisuse) + std::string(error.what());
  } catch (const Error& error) {
    return static_cast<char>(kFailure) + std::string(error.what());
  }
}

/// Returns or throws what the attempt did, with `prefix` before the cause.
std::string_view replay(std::string_view outcome, const std::string& prefix = {}) {
  const std::string_view text = outcome.substr(1);
  if (outcome.front() == kDone) return text;
  const auto [cause, remedy] = split_error(text);
  if (outcome.front() == kMisuse) throw UsageError(prefix + cause, remedy);
  throw Error(prefix + cause, remedy);
}

/// Ranks with the same view see the same files.
std::string view_of(const Path& root) {
  std::error_code ignored;
  return host_name() + ':' + std::filesystem::absolute(root / ".", ignored).string();
}

std::vector<int> ranks_with(const std::vector<std::string>& views, const std::string& view) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(views); ++rank) {
    if (views[rank] == view) ranks.push_back(rank);
  }
  return ranks;
}

/// Empty if the copies agree; else as "19 images, without a/7.jpg".
std::string difference(const Listing& mine, const Listing& first) {
  std::int64_t i = 0;
  while (i < mine.size() && i < first.size() && mine.name(i) == first.name(i)) ++i;
  if (i == mine.size() && i == first.size()) return {};
  bool lacks = i < first.size();
  for (std::int64_t later = i; lacks && later < mine.size(); ++later) {
    lacks = mine.name(later) != first.name(i);
  }
  return fmt::format("{}, {} {}", count_of(mine.size(), "image"), lacks ? "without" : "among them",
                     lacks ? first.name(i) : mine.name(i));
}

/// Throws unless every rank's report, an attempt at `difference`, is empty.
void require_same_files(const std::vector<std::string>& reports,
                        const std::vector<std::string>& views, const Listing& listing) {
  std::vector<std::string> differences;
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    if (reports[rank] == std::string{kDone}) continue;
    const std::string who = describe_ranks(ranks_with(views, views[rank]));
    differences.push_back(fmt::format("{}: {}", who, replay(reports[rank], "on " + who + ", ")));
  }
  if (differences.empty()) return;
  throw UsageError(fmt::format("the ranks' copies of {} hold different files ({}: {}; {})",
                               listing.root().empty() ? "the images" : listing.root().string(),
                               describe_ranks(ranks_with(views, views.front())),
                               count_of(listing.size(), "image"), join(differences, "; ")),
                   "copy the same files to every node, or use a shared file system");
}

/// Calls `report` for each number below `count`, on `threads` threads of every rank. Returns all
/// that the calls returned, joined in no fixed order.
std::string gather_reports(const Collectives& collectives, std::int64_t count, int threads,
                           const std::function<std::string(std::int64_t)>& report) {
  std::atomic<std::int64_t> next = collectives.rank;
  const auto report_some = [&] {
    std::string found;
    try {
      for (std::int64_t i = 0; (i = next.fetch_add(collectives.size)) < count;) found += report(i);
    } catch (...) {
      next = count;  // Stops the other threads.
      throw;
    }
    return found;
  };
  const std::string mine = attempt([&] {
    std::vector<std::future<std::string>> parts(std::max(threads, 1));
    for (auto& part : parts) part = std::async(std::launch::async, report_some);
    std::string found;
    for (auto& part : parts) found += part.get();
    return found;
  });
  std::string all;
  for (const std::string& share : collectives.gather(mine)) all += replay(share);
  return all;
}

}  // namespace

Listing list_together(const Collectives& collectives, const Path& root,
                      const std::function<FolderScan()>& scan) {
  const auto scan_for_all = [&] {
    const FolderScan found = scan();
    for (const std::string& warning : found.warnings) console::warn(warning);
    std::string message;
    put_field(message, collectives.size > 1 ? stamp_of(root, found.places) : "");
    put_number(message, std::ssize(found.places));
    for (const std::string& place : found.places) put_field(message, place);
    return message + found.listing.encode();
  };
  const std::string sent =
      collectives.broadcast(collectives.rank == 0 ? attempt(scan_for_all) : "");
  std::string_view message = replay(sent);
  const std::string_view stamp = take_field(message);
  std::vector<std::string> places(take_number(message));
  for (std::string& place : places) place = take_field(message);
  Listing listing = Listing::decode(message, root);

  const std::vector<std::string> views = collectives.gather(view_of(root));
  const bool speaks_for_view =
      ranks_with(views, views[collectives.rank]).front() == collectives.rank;
  const std::string report = attempt([&]() -> std::string {
    if (collectives.rank == 0 || !speaks_for_view || stamp_of(root, places) == stamp) return {};
    return difference(scan().listing, listing);
  });
  require_same_files(collectives.gather(report), views, listing);
  return listing;
}

std::vector<BadFile> find_bad_files(const Collectives& collectives, const Listing& listing,
                                    int threads) {
  const std::string reports =
      gather_reports(collectives, listing.size(), threads, [&](std::int64_t i) {
        std::string report;
        try {
          check_image(read_image_file(listing.path(i)));
        } catch (const BadImage& bad) {
          put_number(report, i);
          put_field(report, bad.what());
        }
        return report;
      });
  std::vector<BadFile> bad;
  for (std::string_view fields = reports; !fields.empty();) {
    const std::int64_t index = take_number(fields);
    bad.push_back({index, std::string(take_field(fields))});
  }
  std::ranges::sort(bad, {}, &BadFile::index);
  return bad;
}

ValueRange measure_range(const Collectives& collectives, const Listing& listing, int threads) {
  constexpr std::int64_t kFilesMeasured = 64;
  constexpr std::array kFields{&ValueSummary::full_scale, &ValueSummary::least, &ValueSummary::low,
                               &ValueSummary::high, &ValueSummary::most};
  const std::vector<std::int64_t> sample = listing.sample(kFilesMeasured);
  const std::string reports =
      gather_reports(collectives, std::ssize(sample), threads, [&](std::int64_t i) {
        std::string report;
        if (const std::optional<ValueSummary> summary = summarise_values(listing.path(sample[i]))) {
          for (const auto field : kFields)
            put_number(report, std::bit_cast<std::int32_t>(*summary.*field));
        }
        return report;
      });
  std::vector<ValueSummary> summaries;
  for (std::string_view fields = reports; !fields.empty();) {
    ValueSummary& summary = summaries.emplace_back();
    for (const auto field : kFields) {
      summary.*field = std::bit_cast<float>(static_cast<std::int32_t>(take_number(fields)));
    }
  }
  return choose_range(summaries);
}

}  // namespace lockstep::vision
