"""The intermediate representation: the network, its layers, and how one is built and queried."""
