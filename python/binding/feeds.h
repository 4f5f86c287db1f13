#pragma once
#include "binding/python.h"
#include "train/data_source.h"
#include "train/rank.h"

/// Python's loaders, as the loops see them. The batches themselves stay in Python, and a unit of
/// size or position is one whole batch. The Python objects must outlive these.
namespace lockstep::python {

/// For a TrainingData of lockstep/adapters/training_data.py.
[[nodiscard]] std::shared_ptr<DataSource> training_source(py::handle data, const Rank& rank,
                                                          bool deterministic);

/// For all loaders of an evaluation loop at once.
[[nodiscard]] std::shared_ptr<DataSource> evaluation_source(py::handle loop,
                                                            std::string description);

}  // namespace lockstep::python
