# Reaches the Trainer through the public headers alone, as a user's program does.
lockstep_wing(vision USES base options run
              LINKS lockstep_torch ZLIB::ZLIB JPEG::JPEG PNG::PNG TIFF::TIFF lockstep_webp)
lockstep_folders(lockstep_vision files models job)
lockstep_folders(lockstep_vision datasets HOT)
# A fused multiply-add rounds differently, and not every processor has one.
lockstep_folders(lockstep_vision images images/codecs HOT OPTIONS -ffp-contract=off)
