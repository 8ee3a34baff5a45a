"""The graph rewriter: routes stock convolutions to our ops and fuses what follows them."""
