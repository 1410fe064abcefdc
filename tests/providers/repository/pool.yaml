workdir: files
pool:
  workers: 1
