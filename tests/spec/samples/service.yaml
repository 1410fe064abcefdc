# A search service, with most of the fields that a service can have.
name: café-search
workdir: ./app
envs:
  MODEL: small-encoder
  COUNTRY: NO
  SHARD: 010
  VERSION: 1.10
secrets:
  API_KEY: k3y-of-the-sample
resources:
  infra: aws/eu-west-1
  cpus: 4+
  memory: 16GB
  accelerators: {L4:1, A10G:1}
  use_spot: true
  ports: 8080
  disk_size: 100
service:
  readiness_probe:
    path: /ready/$MODEL
    headers:
      Authorization: Bearer ${API_KEY}
    post_data:
      model: $MODEL
      stream: false
      max_tokens: 1
    initial_delay_seconds: 300
  replica_policy:
    min_replicas: 2
    max_replicas: 6
    target_qps_per_replica: 2.5
    base_ondemand_fallback_replicas: 1
  load_balancing_policy: round_robin
  idle_timeout: 30m
setup: |
  pip install -r requirements.txt
  echo "prêt"
run: |
  python serve.py --port "$WARMFLEET_PORT"
