#pragma once

/// The names in a run directory. docs/train.md says what each holds.
namespace lockstep::run_file {

inline constexpr const char* kCheckpoints = "checkpoints";
inline constexpr const char* kClassAccuracy = "class_accuracy.csv";
inline constexpr const char* kConfusionMatrix = "confusion_matrix.csv";
inline constexpr const char* kFailures = "failures.jsonl";
inline constexpr const char* kHparams = "hparams.json";
inline constexpr const char* kLock = ".lock";
inline constexpr const char* kLogs = "logs";
inline constexpr const char* kMedia = "media";
inline constexpr const char* kMetrics = "metrics.csv";
inline constexpr const char* kMistakes = "mistakes.csv";
inline constexpr const char* kModel = "model.safetensors";
inline constexpr const char* kProfile = "profile.txt";
inline constexpr const char* kReport = "report.html";
inline constexpr const char* kRunInfo = "run.json";
inline constexpr const char* kSkippedImages = "skipped_images.csv";
inline constexpr const char* kSummary = "summary.json";
inline constexpr const char* kSystem = "system.csv";
inline constexpr const char* kTrace = "trace.json";

/// Those that a run replaces without keeping what was there.
inline constexpr const char* kReplaced[] = {
    kClassAccuracy, kConfusionMatrix, kHparams, kLock,          kMetrics, kMistakes, kModel,
    kProfile,       kReport,          kRunInfo, kSkippedImages, kSummary, kSystem,   kTrace};

}  // namespace lockstep::run_file
