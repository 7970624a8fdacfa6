"""Measure what a logistic fit costs a cluster of two workers: bytes moved, and memory. Linux only.

The bytes are those of the loopback interface: they include Dask's own messages and any other local traffic.
"""

import resource
import time
import warnings

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster

import fastreg as fr

ROWS, COLUMNS = 100_000, 20


def read(block_id):
    rng = np.random.default_rng(block_id[0])
    table = rng.random((ROWS, COLUMNS + 1))
    table[:, -1] = table[:, :-1] @ np.linspace(-1, 1, COLUMNS) + rng.logistic(size=ROWS) > 0
    return table


def lazy(partitions):
    table = da.map_blocks(read, chunks=((ROWS,) * partitions, (COLUMNS + 1,)), meta=np.empty((0, 0)))
    return table[:, :-1], table[:, -1]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000


def bytes_moved(X, y, iterations):
    before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    with warnings.catch_warnings(action="ignore", category=fr.FitWarning):
        fr.logit(X, y, max_iter=iterations)
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before


if __name__ == "__main__":
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        fr.logit(*lazy(10))  # The workers load the kernels.
        for partitions in (10, 100):
            start = time.perf_counter()
            fit = fr.logit(*lazy(partitions), progress=False)
            seconds, peak = time.perf_counter() - start, max(client.run(peak_megabytes).values())
            print(f"{fit.nobs:,} rows made in each pass: {seconds:.1f} s, at most {peak} MB a worker")

        for partitions in (10, 40):
            X, y = client.persist(lazy(partitions))
            fr.logit(X, y)
            # Now and then Dask moves a chunk of rows, which outweighs the sums. The least of several has fewest.
            short, long = (min(bytes_moved(X, y, iterations) for _ in range(7)) for iterations in (1, 3))
            kilobytes = (long - short) / 2000
            print(f"{partitions} persisted partitions: {kilobytes:.0f} kB an iteration")
