# One TPU v5e chip a pod, on GKE. Not tested on a TPU node.
image:
  accelerator: tpu

env:
  # Fail, rather than fall back on the CPU.
  JAX_PLATFORMS: tpu,cpu

startupTimeout: 900

resources:
  requests:
    cpu: 4
    memory: 16Gi
  limits:
    cpu: 4
    memory: 16Gi
    google.com/tpu: 1

# A pod takes all the chips of its node, and the service uses one.
nodeSelector:
  cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
  cloud.google.com/gke-tpu-topology: 1x1

tolerations:
  - key: google.com/tpu
    operator: Exists
    effect: NoSchedule

# CPU use says little of an accelerator's load.
autoscaling:
  enabled: false

# A surging pod would wait for a spare TPU.
strategy:
  rollingUpdate:
    maxSurge: 0
    maxUnavailable: 1
