# Analyses a folder of Parquet shards with KubeRay. See docs/reference/service.md for the image and the volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nashduel-job
data:
  job.py: |
    import sys

    import ray

    from nashduel_service.integrations import ray_data

    source, destination = sys.argv[1:]
    results = ray_data.run("analyze", ray.data.read_parquet(source), workers=2)
    # Ray appends by default, so a second run would write every result again.
    results.dataset.write_parquet(destination, mode=ray.data.SaveMode.OVERWRITE)
    print(results.summary.model_dump_json(indent=2))
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: nashduel-analyze
spec:
  entrypoint: python /job/job.py /data/preferences /data/results
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      # The head only schedules, so that the job outlives any pod that computes.
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: ray-head
              image: &image nashduel-ray:0.2.0
              resources:
                limits: { cpu: "1", memory: 4Gi }
              volumeMounts: &mounts
                - { name: job, mountPath: /job }
                - { name: data, mountPath: /data }
          volumes: &volumes
            - name: job
              configMap: { name: nashduel-job }
            - name: data
              persistentVolumeClaim: { claimName: preferences }
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                env:
                  # XLA would size its thread pools by the node's cores.
                  - { name: PJRT_NPROC, value: "2" }
                resources:
                  limits: { cpu: "2", memory: 8Gi }
                volumeMounts: *mounts
            volumes: *volumes
