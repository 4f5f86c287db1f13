#pragma once
#include <array>
#include <cstddef>
#include <cstdint>

namespace lockstep {

/// The moments at which the loops call a model. hooks.h says when each comes.
enum class Hook : std::uint8_t {
  kFitStart,
  kFitEnd,
  kTrainStart,
  kTrainEnd,
  kTrainEpochStart,
  kTrainEpochEnd,
  kTrainBatchStart,
  kBeforeOptimizerStep,
  kTrainBatchEnd,
  kValidationEpochStart,
  kValidationEpochEnd,
  kValidationEnd,
  kTestEpochStart,
  kTestEpochEnd,
  kTestEnd,
  kMonitor,
};

/// What a failure in the hook is reported as. It seeds the hook's random numbers too, so stored
/// runs depend on it.
[[nodiscard]] constexpr const char* name_of(Hook hook) {
  constexpr std::array kNames = {"on_fit_start",
                                 "on_fit_end",
                                 "on_train_start",
                                 "on_train_end",
                                 "on_train_epoch_start",
                                 "on_train_epoch_end",
                                 "on_train_batch_start",
                                 "on_before_optimizer_step",
                                 "on_train_batch_end",
                                 "on_validation_epoch_start",
                                 "on_validation_epoch_end",
                                 "on_validation_end",
                                 "on_test_epoch_start",
                                 "on_test_epoch_end",
                                 "on_test_end",
                                 "on_monitor"};
  return kNames.at(static_cast<std::size_t>(hook));
}

}  // namespace lockstep
