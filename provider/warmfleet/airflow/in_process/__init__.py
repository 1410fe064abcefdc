"""What `[warmfleet] in_process` puts in place of a controller and its workers, for `dag.test()`.

The hook hands out an `InProcessClient`, so operators, sensors and the encoding of values run unchanged. That client
runs each job to its end within `submit`, and it keeps jobs and files for as long as the process lives.
"""
