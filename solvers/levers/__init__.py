"""Planning with levers. Those that are not modes of a segment become settings, searched around the decoder."""
