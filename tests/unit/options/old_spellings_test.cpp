#include <fmt/format.h>

#include "base/text.h"
#include "options/flag.h"
#include "parsing.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

/// "ACCELERATOR DEVICES [IDS] STRATEGY BACKEND PRECISION", or the error.
std::string placement_of(const std::string& line) {
  TrainerOptions o;
  std::string refusal = refusal_of([&] { o = parse(split(line, ' ')); });
  if (refusal != "(accepted)") return refusal;
  return fmt::format("{} {} [{}] {} {} {}", o.accelerator, o.devices.value_or(0), o.device_ids,
                     o.strategy, o.backend, o.precision);
}

TEST(OldSpellings, MeanWhatTheyDidInLightning) {
  const std::pair<const char*, const char*> cases[] = {
      {"--max_epochs 50 --gpus 2 --accelerator ddp --num_nodes 2", "gpu 2 [] ddp auto 32"},
      {"--gpus 0", "cpu 0 [] auto auto 32"},
      {"--gpus -1 --num_processes 1", "gpu 0 [] auto auto 32"},
      {"--gpus 4 --num_processes 1", "gpu 4 [] auto auto 32"},
      {"--gpus 1,3", "gpu 2 [1,3] auto auto 32"},
      {"--devices 1, --accelerator CUDA", "gpu 1 [1] auto auto 32"},
      {"--devices [2,0]", "auto 2 [2,0] auto auto 32"},
      {"--devices 2 --device-ids 4,5", "auto 2 [4,5] auto auto 32"},
      {"--num_processes 3 --accelerator ddp_cpu", "cpu 3 [] ddp_cpu auto 32"},
      {"--distributed_backend DDP2 --strategy auto", "auto 0 [] ddp2 auto 32"},
      {"--distributed_backend gloo", "auto 0 [] auto gloo 32"},
      {"--strategy deepspeed_stage_3 --precision bf16", "auto 0 [] fsdp auto bf16-mixed"},
      {"--use_amp --amp_level O2", "auto 0 [] auto auto 16-mixed"},
      {"--use_amp False --amp_level O2", "auto 0 [] auto auto 32"},
      {"--amp_level O2 --precision 32-true --tpu_cores None", "auto 0 [] auto auto 32"},
      {"--precision 16", "auto 0 [] auto auto 16-mixed"}};
  for (const auto& [line, expected] : cases) EXPECT_EQ(placement_of(line), expected) << line;
}

TEST(OldSpellings, AreRefusedWhereTheyContradict) {
  const std::pair<const char*, const char*> cases[] = {
      {"--gpus 2 --devices 4", "--gpus sets --devices to 2, but --devices sets it to 4"},
      {"--gpus 2 --accelerator cpu", "sets --accelerator"},
      {"--accelerator ddp --strategy fsdp", "sets --strategy"},
      {"--devices 0,0", "different GPU numbers"},
      {"--devices 0,1 --accelerator cpu", "give --devices a count"},
      {"--gpus two", "--gpus must be a whole number"},
      {"--amp_level O7", "O0, O1"},
      {"--strategy dp --num_nodes 2", "use ddp2"},
      {"--deterministic --sync-batchnorm", "depends on the ranks"},
      {"--tpu_cores 8", "lockstep run"}};
  for (const auto& [line, cause] : cases) {
    EXPECT_THAT(placement_of(line), ::testing::HasSubstr(cause)) << line;
  }
}

TEST(OldSpellings, AreNotedUnlessTheProgramHasSuchAFlag) {
  int own = 0;
  Flags flags;
  flags.add("gpus", own, "");
  const TrainerOptions options = parse({"--gpus=3", "--nb_gpu_nodes=1", "--devices=0,1"}, flags);
  EXPECT_EQ(own, 3);
  EXPECT_EQ(options.accelerator, "auto");
  EXPECT_THAT(detail::FlagSet::of(flags).old_spellings,
              ::testing::ElementsAre("--nb-gpu-nodes 1 is --num-nodes 1"));
}

TEST(OldSpellings, AListInAConfigFileNamesGpusUntilACountReplacesIt) {
  const Scratch scratch;
  const std::string file = scratch.write("run.yaml", "devices: [2]\n");
  EXPECT_EQ(placement_of("--config " + file), "auto 1 [2] auto auto 32");
  EXPECT_EQ(placement_of("--config " + file + " --devices 4"), "auto 4 [] auto auto 32");
}

}  // namespace
}  // namespace lockstep::testing
