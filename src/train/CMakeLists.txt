lockstep_wing(train USES base options cluster run engine)
lockstep_folders(lockstep_train . runtime resume)
lockstep_folders(lockstep_train step metrics HOT)
