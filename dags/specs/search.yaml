workdir: ../search

run: python3 serve_index.py

service:
  ports: 8080
  replicas: 2
  readiness_probe: /health
