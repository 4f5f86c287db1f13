#include "base/direction.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <vector>

#include "base/name_words.h"
#include "base/text.h"

namespace lockstep {
namespace {

// A term of several words is listed without separators: "crossentropy", "f1".
constexpr std::string_view kLossTerms = "loss losses logloss mlogloss";
constexpr std::string_view kErrorTerms = "error errors err merror";
constexpr std::string_view kLowerTerms =
    "mse rmse nmse nrmse msle rmsle mae medae mape smape wape wmape mase crps huber deviance "
    "nll negloglikelihood negativeloglikelihood crossentropy xent xentropy bce kl kld divergence "
    "perplexity ppl bpc bpb bpd bitsperdim bitsperbyte bitsperchar wer cer eer ece brier fpr fnr "
    "falsepositive falsepositives falsenegative falsenegatives misclassification missrate "
    "fid fvd lpips niqe hausdorff hd95 assd chamfer epe minade minfde mpjpe absrel sqrel silog "
    "regret latency";
constexpr std::string_view kHigherTerms =
    "acc accuracy accuracies macc bacc auc auroc aucroc rocauc auprc aupr aucpr prauc "
    "f1 f1score fbeta fscore fmeasure iou miou fwiou jaccard dice mdice dsc precision recall "
    "sensitivity specificity tpr tnr ppv mcc matthews kappa qwk r2 rsquared explainedvariance "
    "pearson pearsonr spearman spearmanr kendall correlation corrcoef cindex concordance "
    "bleu sacrebleu rouge rougel rougelsum meteor cider chrf bertscore exactmatch "
    "psnr ssim msssim inceptionscore clipscore snr sisnr sdr sisdr pesq stoi "
    "ndcg mrr hitrate pck nmi silhouette reward rewards winrate successrate throughput";
// These also have other meanings ("depth_map_rmse", "acc_l2"), so they count only on their own.
constexpr std::string_view kLowerHints = "ce l1 l2 ade fde kid ter der cost distance time runtime";
constexpr std::string_view kHigherHints =
    "map ap ar mar pq top1 top3 top5 top10 topk f2 em hits corr similarity likelihood "
    "loglikelihood return returns fps persec persecond";
// What is measured is then not the term itself: "neg_mse", "accuracy_drop", "loss_scale".
constexpr std::string_view kVoidsWhatFollows = "neg negative negated minus inv inverse";
constexpr std::string_view kVoidsWhatPrecedes =
    "drop gap diff delta change decrease reduction improvement gain std stddev var variance scale "
    "weight threshold";

constexpr std::size_t kMostWordsInTerm = 4;

bool is_metric_term(std::string_view text) {
  const auto lists = {kLossTerms,   kErrorTerms, kLowerTerms,
                      kHigherTerms, kLowerHints, kHigherHints};
  return std::ranges::any_of(lists, [&](std::string_view list) { return is_listed(text, list); });
}

/// "valacc" as "acc".
std::string without_split_prefix(std::string word) {
  for (const std::string_view prefix : {"train", "valid", "val", "eval", "test", "mean", "avg"}) {
    if (!word.starts_with(prefix)) continue;
    std::string rest = word.substr(prefix.size());
    if (rest.size() > 2 && is_metric_term(rest)) return rest;
  }
  return word;
}

/// The name's words, with those that make up one term joined: "m", "io" and "u" become "miou".
std::vector<std::string> metric_terms(std::string_view metric) {
  const std::vector<std::string> words = name_words(metric);
  std::vector<std::string> terms;
  for (auto word = words.begin(); word != words.end();) {
    auto end = word + std::min<std::ptrdiff_t>(kMostWordsInTerm, words.end() - word);
    while (end > word + 1 && !is_metric_term(join({word, end}, ""))) --end;
    terms.push_back(without_split_prefix(join({word, end}, "")));
    word = end;
  }
  return terms;
}

}  // namespace

std::optional<bool> name_says_higher_is_better(std::string_view metric) {
  std::vector<std::string> terms = metric_terms(metric);
  // What follows "at" is a condition, as in "fpr_at_95_tpr".
  terms.erase(std::find(std::ranges::find_if(terms, is_metric_term), terms.end(), "at"),
              terms.end());
  // The place of the last term that is in `list`, from 1; 0 if there is none.
  const auto last = [&](std::string_view list) {
    std::size_t place = terms.size();
    while (place > 0 && !is_listed(terms[place - 1], list)) --place;
    return place;
  };
  const std::size_t loss = last(kLossTerms);
  const std::size_t error = last(kErrorTerms);
  std::size_t lower = std::max({loss, error, last(kLowerTerms)});
  std::size_t higher = last(kHigherTerms);
  if (lower == 0 && higher == 0) {
    lower = last(kLowerHints);
    higher = last(kHigherHints);
  }
  if (last(kVoidsWhatFollows) > 0 || last(kVoidsWhatPrecedes) > std::max(lower, higher)) {
    return std::nullopt;
  }
  // A loss is named after what it stands in for, on either side: "dice_loss", "loss/iou".
  if (loss > last("acc accuracy") || error > higher) return false;
  if ((lower > 0) == (higher > 0)) return std::nullopt;
  return higher > 0;
}

bool higher_is_better(const std::string& metric, const std::string& mode,
                      std::string_view setting) {
  if (mode == "min" || mode == "max") return mode == "max";
  if (mode != "auto") {
    throw UsageError(fmt::format("the mode for {} is '{}'", metric, mode), "use min, max or auto");
  }
  if (const std::optional<bool> higher = name_says_higher_is_better(metric)) return *higher;
  throw UsageError(
      fmt::format("the name {} does not tell whether a higher or a lower value is better", metric),
      fmt::format("set {} to max or min", setting));
}

}  // namespace lockstep
