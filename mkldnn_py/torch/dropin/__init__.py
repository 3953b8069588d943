"""`to_mkldnn`, and saving and loading what it returns."""
