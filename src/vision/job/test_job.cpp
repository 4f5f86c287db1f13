#include "vision/job/test_job.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/stack.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/trainer.h>

#include <algorithm>
#include <set>

#include "base/console.h"
#include "base/text.h"
#include "run/files/csv.h"
#include "run/files/layout.h"
#include "run/files/media.h"
#include "run/files/summary.h"
#include "run/io/file_io.h"
#include "run/report/report.h"
#include "vision/job/classifier.h"

namespace lockstep::vision {
namespace {

struct Mistake {
  std::int64_t image;
  std::int64_t guess;
  float probability;  ///< Of the guess.
  float loss;
};

class Scorer : public Classifier {
 public:
  Scorer(ModelCard card, const NetworkOptions& network, ImageList images)
      : Classifier(std::move(card), network), images_(std::move(images)) {}

  [[nodiscard]] std::int64_t mistakes() const { return mistakes_; }

  void test_step(const Batch& batch) override {
    const at::Tensor scores = logits(batch.input).to(at::kFloat);
    const at::Tensor losses = at::cross_entropy_loss(scores, batch.target, {}, at::Reduction::None);
    const auto [probabilities, guesses] = scores.softmax(1).max(1);
    log("test_loss", losses);
    log("test_accuracy", guesses == batch.target);
    collect("outcomes", at::stack({batch.target, guesses}, 1));
    collect("beliefs", at::stack({probabilities, losses}, 1));
  }

  void on_test_epoch_end() override {
    if (!trainer().is_global_zero()) return;
    const Path& directory = trainer().options().run_dir;
    write_class_reports(directory, collected("outcomes"));
    const std::vector<Mistake> all = find_mistakes();
    mistakes_ = std::ssize(all);
    write_mistakes(directory / run_file::kMistakes, all);
    drop_media(directory, 0);
    show(all);
  }

 private:
  /// The worst first.
  [[nodiscard]] std::vector<Mistake> find_mistakes() const {
    const at::Tensor outcomes = collected("outcomes");
    const at::Tensor beliefs = collected("beliefs").nan_to_num();
    const auto classes = outcomes.accessor<std::int64_t, 2>();
    const auto values = beliefs.accessor<float, 2>();
    std::vector<Mistake> all;
    for (std::int64_t i = 0; i < classes.size(0); ++i) {
      if (classes[i][0] != classes[i][1])
        all.push_back({i, classes[i][1], values[i][0], values[i][1]});
    }
    std::ranges::stable_sort(all, std::greater(), &Mistake::loss);
    return all;
  }

  [[nodiscard]] const std::string& class_of(const Mistake& one) const {
    return card().classes.at(images_.label(one.image));
  }

  void write_mistakes(const Path& file, const std::vector<Mistake>& all) const {
    std::string text = "path,class,predicted,probability,loss\n";
    for (const Mistake& one : all) {
      text += fmt::format("{},{},{},{},{}\n", csv::text_cell(images_.path(one.image).string()),
                          csv::text_cell(class_of(one)),
                          csv::text_cell(card().classes.at(one.guess)), one.probability, one.loss);
    }
    replace_file(file, text);
  }

  void show(const std::vector<Mistake>& all) {
    constexpr std::size_t kMostShown = 24;
    ModelCard thumbnail = card();
    thumbnail.drop_normalisation();
    thumbnail.height = thumbnail.width = 224;
    const ImageDataset pictures(images_, thumbnail.transform(false));
    for (std::size_t place = 0; place < std::min(all.size(), kMostShown); ++place) {
      const Mistake& one = all[place];
      const std::string name = fmt::format("most_wrong/{:02}", place + 1);
      Random unused(0);
      log_image(name, pictures.get(one.image, unused).input);
      log_text(name, fmt::format("{}, taken for {} ({:.0f}%)\n{}", class_of(one),
                                 card().classes.at(one.guess), 100 * one.probability,
                                 images_.path(one.image).string()));
    }
  }

  ImageList images_;
  std::int64_t mistakes_ = 0;
};

/// Among a training's files a test would replace some, and among classes it would add one.
void check_is_for_a_test(const Path& directory) {
  using namespace run_file;
  const std::set<std::string> own{kClassAccuracy, kConfusionMatrix, kLogs,    kMedia,  kMetrics,
                                  kMistakes,      kReport,          kSummary, "mlflow"};
  for (const std::string& name : list_names(directory)) {
    if (name.starts_with('.') || own.contains(name)) continue;
    throw UsageError(fmt::format("{} holds {}, which is not a test's", directory.string(), name),
                     "give --run-dir a new directory; a trained run is for --model");
  }
}

}  // namespace

void score(const Scoring& job, const TrainerOptions& options) {
  if (!options.run_dir.empty()) check_is_for_a_test(options.run_dir);
  Trainer trainer(options);
  const Path& directory = trainer.options().run_dir;
  if (trainer.is_global_zero()) remove(directory / run_file::kSummary);
  const auto [card, source] = find_trained_model(job.model, trainer);
  const ImageList images = ImageList::from_class_folders(
      job.folder, {.trainer = &trainer, .skip_bad_images = job.skip_bad_images}, card.classes);
  Scorer model(card, {job.model.script, trainer.device()}, images);
  if (source) load_model(model, *source, Head::kLoad);

  ImageDataset dataset(images, card.transform(false));
  const Metrics metrics = trainer.test(model, dataset);
  if (!trainer.is_global_zero()) return;
  write_summary(directory,
                {.status = "finished", .world_size = trainer.world_size(), .metrics = metrics});
  write_report({directory}, directory / run_file::kReport);
  console::info(fmt::format("accuracy {:.4f}, loss {:.4f}: {} of {} wrong\nwrote {}",
                            metrics.at("test_accuracy"), metrics.at("test_loss"), model.mistakes(),
                            count_of(images.size(), "image"),
                            (directory / run_file::kReport).string()));
}

}  // namespace lockstep::vision
