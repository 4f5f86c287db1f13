#pragma once
#include <c10/core/Device.h>
#include <lockstep/data.h>

#include "train/data_source.h"

namespace lockstep {

/// A program's Datasets and Streams, as the loops see them.
[[nodiscard]] DataSources data_sources_of(const Sources& sources, c10::Device device);

}  // namespace lockstep
