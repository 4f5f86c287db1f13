#pragma once
#include <lockstep/options.h>

#include <string>
#include <vector>

#include "vision/job/trained_model.h"

namespace lockstep::vision {

/// The flags of `lockstep predict`. docs/images.md describes them.
struct Prediction {
  NamedModel model;
  std::vector<Path> images;
  Path output;         ///< Empty: standard output.
  std::string format;  ///< "csv" or "jsonl".
  std::int64_t top_k = 5;
  bool force = false;
  bool logits = false;
  bool skip_bad_images = false;
};

/// Classifies the images on all ranks; rank 0 writes one row for each, in the order given.
void predict(const Prediction& job, const TrainerOptions& options);

}  // namespace lockstep::vision
