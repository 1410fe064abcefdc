workdir: ../embedding

setup: bash install.sh

run: python3 serve_search.py

service:
  ports: 8080
  readiness_probe: /health
