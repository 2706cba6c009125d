executor: cluster-generic
cluster-generic-submit-cmd: >-
  sord submit --name {rule} --cores {threads} --memory {resources.mem_mib}MiB --
cluster-generic-status-cmd: sh profile/status.sh
cluster-generic-cancel-cmd: sord cancel
default-resources:
  mem_mib: 1024
seconds-between-status-checks: 1
jobs: 100
