"""Making layers smaller: fewer channels, a lower rank, or no residual branch."""
