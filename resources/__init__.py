"""The icon and the embedded example."""
