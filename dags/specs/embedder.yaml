workdir: ../embedding

setup: bash install.sh

pool:
  workers: 2
