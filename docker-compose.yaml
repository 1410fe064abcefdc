# Airflow, PostgreSQL and a dedicated controller. docs/how-to/deploy.md explains it.
#
#   python3 deploy/compose/make_env.py
#   docker compose up --build --detach --wait
name: warmfleet

x-health: &health
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 3m

x-airflow: &airflow
  build: .
  init: true
  restart: unless-stopped
  environment: &airflow-environment
    AIRFLOW__API__BASE_URL: http://localhost:8080
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?run python3 deploy/compose/make_env.py}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run python3 deploy/compose/make_env.py}
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__EXECUTOR: LocalExecutor,warm:warmfleet.airflow.WarmfleetExecutor
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run python3 deploy/compose/make_env.py}
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__PARALLELISM: "8"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/passwords.json
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: &airflow-database
      postgresql+psycopg://airflow:${AIRFLOW_DATABASE_PASSWORD:?run python3 deploy/compose/make_env.py}@postgres/airflow
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_ASYNC: *airflow-database
    AIRFLOW__WARMFLEET__ALLOW_EMBEDDED: "false"
    AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT: "60"
    AIRFLOW_CONN_WARMFLEET_DEFAULT: warmfleet://:${WARMFLEET_TOKEN:?run python3 deploy/compose/make_env.py}@controller:7400
  volumes:
    - airflow:/opt/airflow
    - ./dags:/opt/airflow/dags:ro
  depends_on:
    migrate: {condition: service_completed_successfully}
    controller: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run python3 deploy/compose/make_env.py}
      AIRFLOW_DATABASE_PASSWORD: ${AIRFLOW_DATABASE_PASSWORD}
      WARMFLEET_DATABASE_PASSWORD: ${WARMFLEET_DATABASE_PASSWORD:?run python3 deploy/compose/make_env.py}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/compose/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *health
      # Over TCP, which the server opens only once the databases have been made.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]

  controller:
    build: .
    restart: unless-stopped
    command: [warmfleet, controller, run, --wait-for-lock]
    # A new container counts as the same host, and so may confirm that the last one's replicas are gone.
    hostname: controller
    stop_grace_period: 40s
    environment:
      WARMFLEET_LISTEN: 0.0.0.0:7400
      WARMFLEET_ADVERTISE_URL: http://controller:7400
      WARMFLEET_DATABASE_URL: postgresql://warmfleet:${WARMFLEET_DATABASE_PASSWORD}@postgres/warmfleet
      WARMFLEET_TOKEN: ${WARMFLEET_TOKEN}
      WARMFLEET_SECRET_KEY: ${WARMFLEET_SECRET_KEY:?run python3 deploy/compose/make_env.py}
      # Tasks reach a service at controller:PORT, and this machine at localhost:PORT.
      WARMFLEET_ENDPOINT_HOST: controller
      WARMFLEET_ENDPOINT_LISTEN_HOST: 0.0.0.0
      WARMFLEET_ENDPOINT_PORTS: 30001-30040
    ports:
      - 127.0.0.1:7400:7400
      - 127.0.0.1:30001-30040:30001-30040
    volumes:
      - controller:/var/lib/warmfleet
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:7400/readyz')"]

  migrate:
    <<: *airflow
    restart: "no"
    command:
      - bash
      - -ec
      - |
        airflow db migrate
        umask 077
        printf '{"admin": "%s"}' "$$ADMIN_PASSWORD" > "$$AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"
    environment:
      <<: *airflow-environment
      ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run python3 deploy/compose/make_env.py}
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      <<: *health
      # The part that tasks call takes seconds to answer its first request, so this one is made before any task's.
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/execution/health')"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler]
    depends_on:
      api-server: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, TriggererJob, --local]

volumes:
  airflow:
  controller:
  postgres:
