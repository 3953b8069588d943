"""The ``torch.compile`` backend, on the kernels of networks."""
