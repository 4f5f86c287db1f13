lockstep_wing(jobs USES base options cluster run)
lockstep_folders(lockstep_jobs .+plan local slurm azureml sweep+sweep/search sweep/trials sweep/results)
