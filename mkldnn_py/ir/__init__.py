"""Networks as graphs: their nodes, how they are stored, and the table of ops with their meaning in NumPy."""
