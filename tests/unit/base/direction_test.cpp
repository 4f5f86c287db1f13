#include "base/direction.h"

#include <gmock/gmock.h>
#include <lockstep/error.h>

#include "base/text.h"

namespace lockstep {
namespace {

void expect_direction(const char* names, std::optional<bool> higher) {
  for (const std::string& name : split(names, ' ')) {
    EXPECT_EQ(name_says_higher_is_better(name), higher) << name;
  }
}

TEST(Direction, KnowsTheUsualNames) {
  expect_direction(
      "val_f1 val_iou val_dice mAP val/mIoU valMeanIoU mAP@50 metrics/mAP50-95(B) top5_acc valacc "
      "val_accuracy ValAUROC roc_auc F1Score macro-f1 val_r2 rougeL BLEU4 psnr ndcg@10 val_top1 "
      "recall_at_5 exact_match episode_reward acc_l2 gloss_accuracy samples_per_second "
      "explained_variance tpr_at_fpr",
      true);
  expect_direction(
      "loss val_loss_epoch dice_loss loss/iou DiceLoss accumulated_loss acc_loss top1_error "
      "error_top5 val_RMSE depth_map_rmse val_wer perplexity cross_entropy fid_score val_l1 "
      "neg_log_likelihood false_negative_rate fpr_at_95_tpr diff_loss step_time",
      false);
}

TEST(Direction, DoesNotGuess) {
  expect_direction(
      "val_score objective val_metric accumulated saucer mapping gloss f10 lr _ neg_mse "
      "one_minus_iou accuracy_drop loss_scale error_detection_f1 mae_acc loss/accuracy",
      std::nullopt);
  EXPECT_EQ(name_says_higher_is_better(""), std::nullopt);
  EXPECT_THAT([] { (void)higher_is_better("objective", "auto", "--mode"); },
              ::testing::ThrowsMessage<UsageError>(::testing::HasSubstr("set --mode to max")));
}

TEST(Direction, AGivenModeBeatsTheName) {
  EXPECT_TRUE(higher_is_better("loss", "max"));
  EXPECT_FALSE(higher_is_better("objective", "min"));
  EXPECT_THROW((void)higher_is_better("loss", "lowest"), UsageError);
}

}  // namespace
}  // namespace lockstep
