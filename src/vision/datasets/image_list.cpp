#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/images.h>
#include <lockstep/trainer.h>

#include <algorithm>

#include "base/console.h"
#include "base/text.h"
#include "vision/listing/class_names.h"
#include "vision/listing/collectives.h"

namespace lockstep {
namespace {

vision::Collectives collectives_of(Trainer* trainer) {
  if (trainer == nullptr) return {};
  const auto gather = [trainer](const std::string& text) {
    const at::Tensor mine = at::empty({std::ssize(text)}, at::kByte);
    std::ranges::copy(text, mine.data_ptr<std::uint8_t>());
    std::vector<std::string> texts;
    for (const at::Tensor& one : trainer->all_gather(mine)) {
      texts.emplace_back(static_cast<const char*>(one.data_ptr()), one.numel());
    }
    return texts;
  };
  return {trainer->global_rank(), trainer->world_size(), gather,
          [trainer](const std::string& text) { return trainer->broadcast(text); }};
}

int reading_threads(const Trainer* trainer) {
  const int workers = trainer == nullptr ? 0 : trainer->options().num_workers.value_or(0);
  return std::max(workers, at::get_num_threads());
}

/// Takes the bad files out of `listing`, and says which they were. Doing so before training, not
/// as they are met, leaves the run exactly that of a folder without them.
std::vector<SkippedImage> remove_bad_files(vision::Listing& listing, Trainer* trainer) {
  const int threads = reading_threads(trainer);
  std::vector<SkippedImage> skipped;
  std::vector<bool> is_bad(listing.size());
  for (const auto& [index, reason] :
       vision::find_bad_files(collectives_of(trainer), listing, threads)) {
    is_bad[index] = true;
    skipped.push_back({listing.path(index), reason});
    console::warn(fmt::format("skipping {}: {}", listing.path(index).string(), reason));
  }
  if (skipped.empty()) return skipped;
  const std::string all = count_of(listing.size(), "image");
  if (std::ssize(skipped) == listing.size()) {
    throw UsageError(fmt::format("none of the {} can be used; the first is {}: {}", all,
                                 skipped.front().path.string(), skipped.front().reason),
                     "check that these are the files you meant");
  }
  const std::string where = listing.root().empty() ? "" : " in " + listing.root().string();
  console::warn(fmt::format("skipped {} of {}{}", skipped.size(), all, where));
  listing = listing.filtered([&](std::int64_t index) { return !is_bad[index]; });
  return skipped;
}

}  // namespace

ImageList::ImageList(vision::Listing listing, std::vector<SkippedImage> skipped,
                     std::optional<ValueRange> value_range)
    : listing_(std::make_shared<const vision::Listing>(std::move(listing))),
      classes_(listing_->classes().size()),
      skipped_(std::move(skipped)),
      value_range_(value_range) {
  std::ranges::transform(listing_->classes(), classes_.begin(), vision::class_of_folder);
}

ImageList ImageList::from_class_folders(const std::filesystem::path& folder,
                                        const ImageListOptions& options,
                                        const std::vector<std::string>& classes) {
  std::vector<std::string> folders(classes.size());
  std::ranges::transform(classes, folders.begin(), vision::folder_of_class);
  const vision::Collectives collectives = collectives_of(options.trainer);
  vision::Listing listing = vision::list_together(
      collectives, folder, [&] { return vision::scan_class_folders(folder, folders); });
  std::vector<SkippedImage> skipped;
  if (options.skip_bad_images) skipped = remove_bad_files(listing, options.trainer);
  if (!classes.empty()) return {std::move(listing), std::move(skipped), std::nullopt};
  if (!skipped.empty()) listing = listing.relabelled(listing.classes_in_use());
  const ValueRange range =
      vision::measure_range(collectives, listing, reading_threads(options.trainer));
  return {std::move(listing), std::move(skipped), range};
}

ImageList ImageList::from_paths(const std::vector<std::filesystem::path>& paths,
                                const ImageListOptions& options) {
  vision::Listing listing = vision::list_together(collectives_of(options.trainer), {},
                                                  [&] { return vision::scan_paths(paths); });
  std::vector<SkippedImage> skipped;
  if (options.skip_bad_images) skipped = remove_bad_files(listing, options.trainer);
  return {std::move(listing), std::move(skipped), std::nullopt};
}

std::int64_t ImageList::size() const { return listing_->size(); }
std::filesystem::path ImageList::path(std::int64_t index) const { return listing_->path(index); }
std::int64_t ImageList::label(std::int64_t index) const { return listing_->label(index); }

std::pair<ImageList, ImageList> ImageList::split(double valid_fraction) const {
  auto [training, validation] = listing_->split(valid_fraction);
  return {ImageList(std::move(training), {}, value_range_),
          ImageList(std::move(validation), {}, value_range_)};
}

}  // namespace lockstep
