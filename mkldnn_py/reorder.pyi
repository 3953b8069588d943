# Its functions are called from Cython only; see reorder.pxd.
