lockstep_wing(jobs USES base options cluster run)
lockstep_folders(lockstep_jobs . local slurm azureml sweep sweep/trials sweep/results)
