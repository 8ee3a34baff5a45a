"""Every change that this package makes to another library's Python code.

`converters` and `dlpack` are in force from import, `traces` from the first `stock_ops()`, and
`shortcuts` while `enable()` is. `patch` has the mechanism.
"""
