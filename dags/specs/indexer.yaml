workdir: ../search

pool:
  workers: 2
