"""Other runtimes as backends, fed by our exporters."""
