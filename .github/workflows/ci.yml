# This workflow has never run on GitHub. `.ci/run` checks it with actionlint, and that is all that is known of it.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Lint and test on Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # The oldest and the newest that Airflow supports.
        python: ["3.10", "3.14"]
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade test installs each release from the history.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          # The last one is the default. The agent's tests use 3.9, the oldest that the agent runs on.
          python-version: |
            3.9
            ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make lint
      - run: make test COVERAGE=1
      - name: Upgrade from each release
        run: .venv/bin/pytest tests/release/test_upgrade.py -k sqlite

  compose:
    name: Build and start the compose stack
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: python3 deploy/compose/make_env.py
      - run: docker compose up --build --detach --wait
      - name: Run a job on the controller
        run: docker compose exec -T controller warmfleet jobs launch -- echo hello
      - name: Reach Airflow from the host
        run: curl --fail --silent --show-error http://localhost:8080/api/v2/monitor/health
      - if: failure()
        run: docker compose logs
