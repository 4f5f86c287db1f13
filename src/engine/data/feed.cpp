#include "engine/data/feed.h"

#include <lockstep/error.h>

#include <mutex>

#include "base/console.h"
#include "base/error_text.h"
#include "base/hash.h"
#include "engine/data/loader.h"
#include "engine/data/read_error.h"
#include "engine/data/seeding.h"

namespace lockstep {

std::unique_ptr<Feed> open_feed(Source& source, const FeedOptions& options) {
  if (auto* stream = dynamic_cast<Stream*>(&source)) return open_stream_feed(*stream, options);
  return open_dataset_feed(dynamic_cast<Dataset&>(source), options);
}

MicroBatch micro_batch_of(Batch batch, std::int64_t slot, bool ends_step, std::int64_t round) {
  std::vector<std::int64_t> indices = batch.indices;
  return {std::move(batch), std::move(indices), slot, ends_step, round};
}

std::int64_t most_slots(std::optional<std::int64_t> samples, const Batching& batching,
                        int world_size) {
  if (samples) return batching.slot_count(std::min(*samples, batching.global));
  return world_size * stream_slots_per_rank(batching, world_size);
}

void SampleSeeds::begin_batch(std::int64_t position) { seed_libtorch(kSeedCollate, position); }

Random SampleSeeds::for_sample(std::int64_t position) {
  if (!private_generator_) drawn_ = global_generator_drawn();
  seed_libtorch(kSeedSample, position);
  return Random(derive_seed({seed_, kSeedSample, epoch_, position}));
}

void SampleSeeds::seed_libtorch(SeedUse use, std::int64_t position) {
  const std::initializer_list<std::int64_t> parts{seed_, use, epoch_, position};
  if (private_generator_) {
    private_generator_->seed(derive_seed(parts));
  } else {
    generators_.seed(parts);
  }
}

bool SampleSeeds::global_generator_drawn() const { return drawn_ || global_generator_was_used(); }

void warn_of_global_generator() {
  static std::once_flag once;
  std::call_once(once, [] {
    console::warn(
        "a dataset draws from LibTorch's global generator, so it is read on the training thread; "
        "to load in parallel, pass random.generator() to its random functions");
  });
}

std::string current_exception_text() {
  try {
    throw;
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

void rethrow_read_error(const std::string& what) {
  try {
    throw;
  } catch (const c10::AcceleratorError&) {  // An earlier kernel's, and no fault of this data.
    throw;
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is described below.
  }
  const std::string text = current_exception_text();
  if (text.starts_with("cannot load sample ")) throw;
  const ErrorText given = split_error(text);
  const std::string cause = "cannot load " + what + ": " + given.cause;
  const std::string remedy = given.remedy.empty() ? "mend or remove that data" : given.remedy;
  try {
    throw;
  } catch (const UsageError&) {
    throw UsageError(cause, remedy);
  } catch (...) {
    throw Error(cause, remedy);
  }
}

}  // namespace lockstep
