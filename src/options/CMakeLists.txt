lockstep_wing(options USES base LINKS yaml-cpp::yaml-cpp)
lockstep_folders(lockstep_options .)
