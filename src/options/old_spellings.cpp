#include "options/old_spellings.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "options/values.h"

namespace lockstep::options {
namespace {

struct Meaning {
  std::string name;
  std::string text;
  bool yields = false;  ///< To any other setting of that option.
};
using Meanings = std::vector<Meaning>;

bool is_one_of(const std::string& word, std::initializer_list<const char*> words) {
  return std::ranges::count(words, canonical_name(word)) > 0 || std::ranges::count(words, word) > 0;
}

bool is_nothing(const std::string& word) { return is_one_of(word, {"", "none", "null"}); }

[[noreturn]] void refuse_tpu(const std::string& given) {
  throw UsageError(
      given + " asks for a TPU, but LibTorch has no XLA device without Python",
      "train on GPUs or CPUs; or write the script with torch_xla, and start it with `lockstep run "
      "python train.py`");
}

Meanings devices(const std::string& word) {
  if (word.find_first_of(",[") == std::string::npos) return {{"devices", word}, {"device-ids", ""}};
  const std::string ids = spell_device_ids(word);
  return {{"devices", std::to_string(split(ids, ',').size())}, {"device-ids", ids}};
}

Meanings gpus(const std::string& word) {
  if (is_nothing(word) || word == "0") return {{"accelerator", "cpu", true}};
  Meanings meanings = devices(word);
  meanings.insert(meanings.begin(), {"accelerator", "gpu"});
  return meanings;
}

Meanings num_processes(const std::string& word) {
  // Lightning's default was 1, which scripts pass beside --gpus.
  return {{"accelerator", "cpu", true}, {"devices", word, word == "1"}};
}

Meanings accelerator(const std::string& word) {
  if (is_one_of(word, {"tpu", "xla"})) refuse_tpu("--accelerator " + word);
  const bool is_strategy =
      is_one_of(word, {"ddp", "ddp-spawn", "ddp-cpu", "dp", "ddp2", "horovod"});
  return {{is_strategy ? "strategy" : "accelerator", word}};
}

Meanings distributed_backend(const std::string& word) {
  if (is_nothing(word)) return {};
  return {{is_one_of(word, {"auto", "nccl", "gloo", "mpi"}) ? "backend" : "strategy", word}};
}

Meanings precision(const std::string& word) {
  return {{"precision", is_one_of(word, {"16", "bf16"}) ? word + "-mixed" : word}};
}

Meanings use_amp(const std::string& word) {
  const auto truth = read_bool(word);
  if (!truth) throw UsageError("--use-amp cannot be " + in_quotes(word), "write true or false");
  return {{"precision", *truth ? "16-mixed" : "32", true}};
}

Meanings amp_level(const std::string& word) {
  if (!is_one_of(word, {"o0", "o1", "o2", "o3"})) {
    throw UsageError("--amp-level cannot be " + in_quotes(word), "use O0, O1, O2 or O3");
  }
  return {{"precision", word == "o0" ? "32" : "16-mixed", true}};
}

Meanings tpu_cores(const std::string& word) {
  if (!is_nothing(word) && word != "0") refuse_tpu("--tpu-cores " + word);
  return {};
}

struct Spelling {
  const char* name;
  Meanings (*means)(const std::string& lower_case);
  const char* renamed_to = nullptr;
};

// Of two meanings that yield, the earlier holds.
constexpr auto kSpellings = std::to_array<Spelling>({
    {"accelerator", accelerator},
    {"devices", devices},
    {"precision", precision},
    {"gpus", gpus},
    {"num-processes", num_processes},
    {"distributed-backend", distributed_backend},
    {"use-amp", use_amp},
    {"amp-level", amp_level},
    {"tpu-cores", tpu_cores},
    {"num-tpu-cores", tpu_cores},
    {"max-nb-epochs", nullptr, "max-epochs"},
    {"min-nb-epochs", nullptr, "min-epochs"},
    {"nb-gpu-nodes", nullptr, "num-nodes"},
    {"nb-sanity-val-steps", nullptr, "num-sanity-val-steps"},
    {"gradient-clip", nullptr, "gradient-clip-val"},
    {"train-percent-check", nullptr, "limit-train-batches"},
    {"val-percent-check", nullptr, "limit-val-batches"},
    {"test-percent-check", nullptr, "limit-test-batches"},
    {"row-log-interval", nullptr, "log-every-n-steps"},
    {"checkpoint-callback", nullptr, "enable-checkpointing"},
    {"resume-from-checkpoint", nullptr, "ckpt-path"},
});

Meanings meanings_of(const Spelling& spelling, const Assignment& given) {
  const std::string text = std::get<std::string>(given.value);
  if (spelling.renamed_to != nullptr) return {{spelling.renamed_to, text}};
  return spelling.means(to_lower(trim(text)) + (given.is_list ? "," : ""));
}

/// Empty if nothing about it is old.
std::string note_for(const Spelling& spelling, const Assignment& given, const Meanings& meanings) {
  const std::string text = std::get<std::string>(given.value);
  const bool is_current =
      !meanings.empty() && meanings[0].name == spelling.name &&
      (meanings[0].name != "precision" || meanings[0].text == to_lower(trim(text)));
  if (meanings.empty() || is_current) return {};
  std::string note = fmt::format("--{} {} is", spelling.name, text);
  for (const Meaning& one : meanings) {
    if (!one.text.empty()) note += fmt::format(" --{} {}", one.name, one.text);
  }
  return note;
}

}  // namespace

FlagList with_old_spellings(const FlagList& flags) {
  FlagList all = flags;
  for (const Spelling& spelling : kSpellings) {
    const auto found = std::ranges::find(all, spelling.name, &Flag::name);
    if (found != all.end() && found->from_program) continue;
    Flag& flag = found == all.end() ? all.emplace_back() : *found;
    flag = {.name = spelling.name, .may_be_unset = flag.may_be_unset};
    flag.bare_means_true = flag.name == "use-amp" || flag.name == "checkpoint-callback";
  }
  return all;
}

Level modernise(const Level& level, const FlagList& flags, std::vector<std::string>& notes) {
  const auto real = [&](const std::string& name) {
    return &*std::ranges::find(flags, name, &Flag::name);
  };
  Level modern;
  for (const auto& [name, given] : level) {
    const bool is_old = std::ranges::count(kSpellings, name, &Spelling::name) > 0 &&
                        !given.flag->from_program && !given.unsets();
    if (!is_old) (modern[name] = given).flag = real(name);
  }
  Level yielding;
  for (const Spelling& spelling : kSpellings) {
    const auto found = level.find(spelling.name);
    if (found == level.end() || found->second.flag->from_program || found->second.unsets())
      continue;
    const Assignment& given = found->second;
    Meanings meanings = meanings_of(spelling, given);
    std::erase_if(meanings, [&](const Meaning& one) {
      return one.yields && (modern.contains(one.name) || yielding.contains(one.name));
    });
    for (const auto& [name, text, yields] : meanings) {
      if (name == "device-ids" && text.empty() && modern.contains(name)) continue;
      const Assignment meant{real(name), real(name)->read(text, given.source), given.source};
      const auto [earlier, added] = (yields ? yielding : modern).try_emplace(name, meant);
      if (added || earlier->second.value == meant.value) continue;
      if (earlier->second.unsets() || spell(earlier->second.value) == "auto") {
        earlier->second = meant;
        continue;
      }
      throw UsageError(fmt::format("{} sets --{} to {}, but {} sets it to {}", given.source, name,
                                   text, earlier->second.source, spell(earlier->second.value)),
                       "keep one");
    }
    if (std::string note = note_for(spelling, given, meanings); !note.empty()) {
      notes.push_back(std::move(note));
    }
  }
  modern.merge(yielding);
  return modern;
}

}  // namespace lockstep::options
