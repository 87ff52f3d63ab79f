"""Planning with levers. Those that are not modes of a segment are set by dials, and searched around the decoder."""
