name: train
num_nodes: 1
timeout: 90m
workdir:
  url: https://git.example.com/search/train.git
  ref: v1.10
envs:
  EPOCHS: 3
  DATE: 2026-01-02
resources:
  accelerators:
    - H100:8
    - A100:8
  priority: 10
  job_recovery:
    strategy: failover
    max_restarts_on_errors: 2
    recover_on_exit_codes: [3, 4]
config:
  kubernetes:
    provision_timeout: 600
run: |
  python train.py --epochs "$EPOCHS"
  cp model.bin "$WARMFLEET_OUTPUTS"
