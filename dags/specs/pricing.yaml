workdir: ../pricing

envs:
  TAX_RATE: null # the DAG supplies it
  HOST: 127.0.0.1 # 0.0.0.0 on a cluster, where the balancer is on another machine

run: python3 serve_quotes.py

service:
  ports: 8080
  readiness_probe: /quote?net=0
