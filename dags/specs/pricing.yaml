workdir: ../pricing

envs:
  TAX_RATE: null # the DAG supplies it

run: python3 serve_quotes.py

service:
  ports: 8080
  readiness_probe: /quote?net=0
