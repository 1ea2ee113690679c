# One NVIDIA GPU a pod, from the device plugin. Not tested on a GPU node.
image:
  accelerator: cuda13

env:
  # Fail, rather than fall back on the CPU.
  JAX_PLATFORMS: cuda
  # Where GKE mounts the driver. Elsewhere the container runtime finds it.
  LD_LIBRARY_PATH: /usr/local/nvidia/lib64
  # The driver's own cache is otherwise in the home directory.
  CUDA_CACHE_PATH: /tmp/cuda

startupTimeout: 900

resources:
  requests:
    cpu: 3
    memory: 8Gi
  limits:
    cpu: 3
    memory: 8Gi
    nvidia.com/gpu: 1

tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule

# CPU use says little of an accelerator's load.
autoscaling:
  enabled: false

# A surging pod would wait for a spare GPU.
strategy:
  rollingUpdate:
    maxSurge: 0
    maxUnavailable: 1
