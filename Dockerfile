# One image for Airflow and for the controller. It runs the controller unless it is given a command.
FROM python:3.11-slim-bookworm AS build
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY provider /source/provider
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[examples,kubernetes,postgres]"

FROM python:3.11-slim-bookworm
# git fetches a workdir that is given as a repository.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 50000 warmfleet \
    && install --directory --owner warmfleet --group warmfleet /opt/airflow /var/lib/warmfleet
COPY --from=build /opt/venv /opt/venv
COPY --chown=warmfleet dags /opt/airflow/dags
ENV PATH=/opt/venv/bin:$PATH
ENV AIRFLOW_HOME=/opt/airflow
ENV WARMFLEET_HOME=/var/lib/warmfleet
ENV WARMFLEET_LISTEN=0.0.0.0:7400
USER 50000
WORKDIR /home/warmfleet
CMD ["warmfleet", "controller", "run"]
