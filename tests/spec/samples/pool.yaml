name: embed
pool:
  min_workers: 0
  max_workers: 8
  queue_length_threshold: 2
  max_lifetime: 2h
resources:
  cpus: 0.5
  memory: 4x
  any_of:
    - infra: k8s/staging
    - infra: gcp/*/us-central1-a
      labels:
        team: search
file_mounts:
  ~/model: job://12/model
  ~/config.json: config.json
  /data:
    source: s3://documents
    mode: MOUNT
setup: pip install numpy
