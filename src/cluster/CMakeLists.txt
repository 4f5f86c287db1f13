lockstep_wing(cluster USES base)
lockstep_folders(lockstep_cluster launchers plan rendezvous link supervisor elastic torchrun)
