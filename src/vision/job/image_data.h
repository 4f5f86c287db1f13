#pragma once
#include <lockstep/data.h>
#include <lockstep/images.h>

#include <memory>
#include <optional>

#include "vision/job/train_flags.h"
#include "vision/models/model_card.h"

namespace lockstep::vision {

/// What a job trains on.
struct ImageData {
  std::shared_ptr<Dataset> train;
  std::shared_ptr<Dataset> validation;  ///< May be null.
};

/// The job's --dataset, held in memory as 8-bit images; its test split is the validation set.
/// Sets the card's classes and input. With a Trainer it is collective, and one rank a node reads.
[[nodiscard]] ImageData open_named_dataset(const Job& job, Trainer* trainer, ModelCard& card);

/// The files of the job's --train-images and --valid-images or --valid-fraction.
struct ImageFolders {
  ImageList train;
  std::optional<ImageList> validation;
  std::vector<SkippedImage> skipped;
};

/// With a Trainer it is collective.
[[nodiscard]] ImageFolders list_folders(const Job& job, Trainer* trainer);

/// Sets the card's classes and input, and reads the files with its normalisation.
[[nodiscard]] ImageData open_folders(const Job& job, const ImageFolders& folders, ModelCard& card);

}  // namespace lockstep::vision
