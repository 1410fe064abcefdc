workdir: ../embedding

requirements: ../embedding/requirements.txt

run: python3 serve_search.py

service:
  ports: 8080
  readiness_probe: /health
