workdir: ../search

envs:
  HOST: 127.0.0.1 # 0.0.0.0 on a cluster, where the balancer is on another machine

run: python3 serve_index.py

service:
  ports: 8080
  replicas: 2
  readiness_probe: /health
