"""The ``torch.compile`` backend, over oneDNN Graph."""
