# az ml job create --file job.yml
$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
type: command
display_name: lockstep
experiment_name: lockstep
command: "export LOCKSTEP_RUN_ROOT=\"${{outputs.runs}}\" && exec lockstep train"
environment:
  image: mcr.microsoft.com/azureml/openmpi4.1.0-ubuntu22.04
compute: azureml:cpus
resources:
  instance_count: 1
outputs:
  runs:
    type: uri_folder
    mode: rw_mount
