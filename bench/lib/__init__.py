"""What the benchmarks share: workloads, processes, results and their tables."""
