lockstep_program(lockstep_cli)
lockstep_view(lockstep_cli)
lockstep_folders(lockstep_cli .)
set_target_properties(lockstep_cli PROPERTIES OUTPUT_NAME lockstep)
