"""The one reader of ONNX files, for `pack` and for `compile`."""
