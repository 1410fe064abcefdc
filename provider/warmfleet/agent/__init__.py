"""The program that runs in every replica, from the one file that `warmfleet.agent_bundle` builds.

It needs only the standard library of Python 3.9. Each line below imports only from the lines under it:

    main, lifecycle          the start, the controller's orders, and the stop
    jobs/, service/          what a pool's worker and a service's replica do
    functions/               the resident processes that run Python functions
    context                  what all the work of a replica shares
    environments/            Python environments built from requirements, and the machine's cache
    processes/, files/       scripts and their descendants; workdirs, mounts, outputs and results
    link/                    the exchange with the controller, and the logs that wait for it
    config, console, errors, threads, watchdog
"""
