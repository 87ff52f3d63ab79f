"""Cuts: further constraints that the Lagrangian bound gives dual prices, beside those on capacity, power and hosts."""
