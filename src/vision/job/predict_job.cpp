#include "vision/job/predict_job.h"

#include <ATen/ops/stack.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/trainer.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/json.h"
#include "base/text.h"
#include "run/files/csv.h"
#include "run/files/output_file.h"
#include "vision/job/classifier.h"
#include "vision/models/model_source.h"

namespace lockstep::vision {
namespace {

class Predictor : public Classifier {
 public:
  Predictor(ModelCard card, const Prediction& job, at::Device device)
      : Classifier(std::move(card), {job.model.script, device}), job_(job) {}

  /// For each image, its best classes and then their values.
  torch::Tensor predict_step(const Batch& batch) override {
    const at::Tensor scores = logits(batch.input);
    const auto [best, classes] = scores.topk(std::min(job_.top_k, scores.size(1)));
    const at::Tensor values = job_.logits ? best : scores.softmax(1).gather(1, classes);
    return at::stack({classes.to(at::kFloat), values.to(at::kFloat)}, 1);
  }

 private:
  const Prediction& job_;
};

struct Row {
  std::string path;
  std::vector<std::string> classes;
  std::vector<float> values;
};

std::string csv_header(std::int64_t count, const char* value) {
  std::string line = "path";
  for (std::int64_t place = 1; place <= count; ++place) {
    line += fmt::format(",class_{0},{1}_{0}", place, value);
  }
  return line + '\n';
}

std::string csv_line(const Row& row) {
  std::string line = csv::text_cell(row.path);
  for (std::size_t i = 0; i < row.classes.size(); ++i) {
    line += fmt::format(",{},{}", csv::text_cell(row.classes[i]), row.values[i]);
  }
  return line + '\n';
}

std::string json_row(const Row& row, const char* values) {
  // With floats for reals, 0.1F is written as 0.1.
  using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool,
                                    std::int64_t, std::uint64_t, float>;
  const Json line = {{"path", row.path}, {"classes", row.classes}, {values, row.values}};
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string format_rows(const Prediction& job, const ImageList& images, const ModelCard& card,
                        const at::Tensor& results) {
  const auto rows = results.accessor<float, 3>();
  const bool as_csv = job.format == "csv";
  std::string text = as_csv ? csv_header(rows.size(2), job.logits ? "logit" : "probability") : "";
  for (std::int64_t image = 0; image < rows.size(0); ++image) {
    Row row{.path = images.path(image).string()};
    for (std::int64_t place = 0; place < rows.size(2); ++place) {
      row.classes.push_back(card.classes.at(static_cast<std::size_t>(rows[image][0][place])));
      row.values.push_back(rows[image][1][place]);
    }
    text += as_csv ? csv_line(row) : json_row(row, job.logits ? "logits" : "probabilities");
  }
  return text;
}

/// With a key that the user has added to any row, the file is no longer only ours.
bool has_only_our_keys(const std::string& lines) {
  return std::ranges::all_of(split(lines, '\n'), [](const std::string& line) {
    const nlohmann::json row = parse_shallow_json(line);
    return line.empty() || (row.size() == 3 && row.contains("path") && row.contains("classes") &&
                            (row.contains("probabilities") || row.contains("logits")));
  });
}

bool holds_predictions(const InputFile& file) {
  const std::string start = file.read(std::uint64_t{1} << 20U);
  const std::string_view line = std::string_view(start).substr(0, start.find('\n'));
  if (line.starts_with('{')) return has_only_our_keys(file.read(file.size()));
  // With a column that the user has added, it is no longer only ours.
  const std::int64_t count = std::ranges::count(line, ',') / 2;
  return count > 0 && (start.starts_with(csv_header(count, "probability")) ||
                       start.starts_with(csv_header(count, "logit")));
}

/// Unset for standard output, a pipe or a device, which hold nothing to lose.
std::optional<OutputFile> guard_predictions(const Prediction& job) {
  std::error_code absent;
  if (job.output.empty() || is_other(status(job.output, absent))) return std::nullopt;
  OutputFile file(job.output, {"a file of earlier predictions", holds_predictions}, job.force);
  make_directories(resolve_path(job.output).parent_path());
  return file;
}

}  // namespace

void predict(const Prediction& job, const TrainerOptions& options) {
  Trainer trainer(options);
  const auto file = trainer.is_global_zero() ? guard_predictions(job) : std::nullopt;
  const ImageList images = ImageList::from_paths(
      job.images, {.trainer = &trainer, .skip_bad_images = job.skip_bad_images});
  const auto [card, source] = find_trained_model(job.model, trainer);
  Predictor model(card, job, trainer.device());
  if (source) load_model(model, *source, Head::kLoad);

  ImageDataset dataset(images, model.card().transform(false));
  const at::Tensor results = trainer.predict(model, dataset);
  if (!trainer.is_global_zero()) return;
  const std::string text = format_rows(job, images, model.card(), results);
  if (file) {
    file->write(text);
    console::info(
        fmt::format("wrote {} to {}", count_of(images.size(), "row"), job.output.string()));
  } else if (job.output.empty()) {
    write_all(STDOUT_FILENO, text, "standard output");
  } else {
    write_all(open_file(job.output, O_WRONLY).get(), text, job.output);
  }
}

}  // namespace lockstep::vision
