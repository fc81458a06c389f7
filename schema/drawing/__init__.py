"""A network as a picture, without Qt: what is drawn, where, with what text and in which colours."""
