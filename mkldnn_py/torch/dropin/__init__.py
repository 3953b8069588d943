"""`to_mkldnn` and `MkldnnTensor`. Importing the rules enters them in the tensor's table."""

from mkldnn_py.torch.dropin import attribute_rules, layer_rules, map_rules, recurrent_rules, row_rules, step_rules

__all__ = ["attribute_rules", "layer_rules", "map_rules", "recurrent_rules", "row_rules", "step_rules"]
