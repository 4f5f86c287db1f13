#pragma once
#include <c10/core/Device.h>

#include <memory>

#include "engine/data/feed.h"

namespace lockstep {

/// A feed whose batches are on `device`. They are pinned and copied on a stream of their own, by
/// the loader threads where there are any, and the host never waits for a copy.
[[nodiscard]] std::unique_ptr<Feed> open_feed_on(c10::Device device, Source& source,
                                                 FeedOptions options);

}  // namespace lockstep
