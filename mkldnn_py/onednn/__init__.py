"""The native code, the choice of kernel, the caches, and the ways around oneDNN's faults."""
