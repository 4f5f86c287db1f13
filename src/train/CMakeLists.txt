lockstep_wing(train USES base options cluster run engine)
lockstep_folders(lockstep_train api)
lockstep_folders(lockstep_train . runtime resume TOGETHER)
lockstep_folders(lockstep_train step sync metrics TOGETHER HOT)
