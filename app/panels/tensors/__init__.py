"""The values that flow through the network, beside those of the baseline or another reference."""
