"""Rewrites of a network, one in each file. None changes a value that is also an output or has another reader.

Those that change weights run when it is compiled. Those that need shapes run when it is bound to an input size.
"""
