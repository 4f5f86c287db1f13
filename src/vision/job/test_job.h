#pragma once
#include <lockstep/options.h>

#include "vision/job/trained_model.h"

namespace lockstep::vision {

/// The flags of `lockstep test`. docs/images.md describes them.
struct Scoring {
  NamedModel model;
  Path folder;
  bool skip_bad_images = false;
};

/// Scores the model on all ranks. Rank 0 writes the results, and their report, to the run
/// directory.
void score(const Scoring& job, const TrainerOptions& options);

}  // namespace lockstep::vision
