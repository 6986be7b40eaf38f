"""A pass over files and on a Dask cluster, against the same pass in memory.

With `--gigabytes N`, it writes so much data to the temporary folder instead, fits it, and reports
the peak of resident memory.
"""

import argparse
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from timing import check_agreement, print_table, seconds

import minorant as mn
from minorant.data.threads import in_order, one_blas_thread, thread_count

N_ROWS, N_CLUSTER_ROWS, FILE_ROWS = 6_000_000, 20_000_000, 1_000_000
D, K = 8, 8


def piece(i):
    """The rows of file `i`."""
    rng, centres = np.random.default_rng([1, i]), 3 * np.random.default_rng(0).normal(size=(K, D))
    return rng.standard_normal((FILE_ROWS, D)) + centres[rng.integers(K, size=FILE_ROWS)]


def write(rows, path):
    if path.suffix == ".npy":
        np.save(path, rows)
    else:
        pq.write_table(pa.table({f"x{j}": cells for j, cells in enumerate(rows.T)}), path)


def one_pass(fit, X, keep=True):
    """A function that makes a pass over `X`, and returns the log-likelihood."""
    model, rows = fit.bind(X)
    rows = model.rows(rows.source, keep=keep)
    return lambda: model.e_step(fit.params_, rows)[1]


def in_turns(*functions, rounds=6):
    """The least time of each. They take turns, so that a slow spell of the machine hits all."""
    with one_blas_thread():
        timed = [[seconds(function, 1) for function in functions] for _ in range(rounds)]
    return np.min([[elapsed for elapsed, _ in row] for row in timed], axis=0).tolist()


def require_same(passes):
    expected, *others = (each() for each in passes)
    for loglik in others:
        check_agreement(expected, loglik, "in chunks", 1e-10)


def start(rows, k=K, **options):
    return mn.GaussianMixture(k, n_init=1, max_iter=0, **options).fit(rows[:5000])


def files(sizes):
    with tempfile.TemporaryDirectory() as folder:
        pieces = [piece(i) for i in range(N_ROWS // FILE_ROWS)]
        for i, rows in enumerate(pieces):
            for kind in "npy", "parquet":
                write(rows, Path(folder, f"{i}.{kind}"))
        X, paths = np.concatenate(pieces), sorted(Path(folder).glob("*.parquet"))
        arrays, parquet = mn.scan(f"{folder}/*.npy"), mn.scan(paths)

        def decode(i):
            return pq.read_table(paths[i], use_threads=False).num_rows

        for n_jobs, k in product(sorted({1, thread_count(None)}), sizes):
            fit = start(X, k, n_jobs=n_jobs)
            passes = [one_pass(fit, X)]
            passes += [
                one_pass(fit, rows, keep) for rows in (arrays, parquet) for keep in (True, False)
            ]
            require_same(passes)
            decoding, memory, *times = in_turns(
                partial(in_order, decode, len(paths), n_jobs), *passes
            )
            bases = [memory] * 2 + [max(memory, decoding)] * 2
            ratios = np.divide(times, bases).tolist()
            yield k, n_jobs, 1e9 * memory / len(X), 1e9 * decoding / len(X), *ratios


def cluster():
    import dask.array as da
    from distributed import Client, LocalCluster

    n_pieces = N_CLUSTER_ROWS // FILE_ROWS
    X = np.concatenate([piece(i) for i in range(n_pieces)])
    fits = [start(X, k, n_jobs=2) for k in (K, 3 * K)]
    threaded = [one_pass(fit, X) for fit in fits]
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": options}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as workers, Client(workers):
        chunks = (FILE_ROWS,) * n_pieces, (D,)
        X = da.map_blocks(lambda block_id: piece(block_id[0]), chunks=chunks, meta=np.empty((0, 0)))
        X = X.persist()
        for fit, in_memory in zip(fits, threaded, strict=True):
            require_same(passes := [in_memory, one_pass(fit, X)])
            memory, elapsed = in_turns(*passes)
            yield fit.n_components, 1e9 * memory / N_CLUSTER_ROWS, elapsed / memory


def beyond_memory(gigabytes, kind):
    import resource

    with tempfile.TemporaryDirectory() as folder:
        for i in range(int(np.ceil(gigabytes * 1e9 / (8 * D * FILE_ROWS)))):
            write(piece(i), Path(folder, f"{i:05}.{kind}"))
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        started = time.perf_counter()
        fit = mn.GaussianMixture(K).fit(mn.scan(folder))
        elapsed = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts KiB
    return kind, size / 1e9, fit.n_rows_, fit.result_.status, fit.n_iter_, elapsed, peak


def main(gigabytes=None, kind="npy", parts=("files", "cluster")):
    if gigabytes:
        header = ["files", "GB", "rows", "status", "steps", "seconds", "peak MiB"]
        print_table("A default fit beyond memory", header, [beyond_memory(gigabytes, kind)])
        return
    if "files" in parts:
        print_table(
            "A pass from the page cache: .npy over memory, and Parquet over the larger of memory "
            "and decoding; with blocks kept, and read afresh",
            ["K", "threads", "memory ns", "decoding ns", ".npy", "afresh", "Parquet", "afresh"],
            list(files([3, K, 3 * K])),
        )
    if "cluster" in parts:
        print_table(
            f"A pass over {N_CLUSTER_ROWS:,} rows on two Dask workers, over two threads",
            ["K", "threads ns/row", "ratio"],
            list(cluster()),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float)
    parser.add_argument("--kind", choices=["npy", "parquet"], default="npy")
    parser.add_argument("--parts", nargs="+", default=["files", "cluster"])
    main(**vars(parser.parse_args()))
