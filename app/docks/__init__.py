"""The lists beside the graph: layers, history and problems."""
