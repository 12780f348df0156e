"""The machine: devices, memory and disk, threads, processes, progress, model downloads and CPU kernels."""
