"""Plain values and their checks: types, shapes, geometry, roles and limits. Nothing here calls oneDNN."""
