"""The records that kernels work on, and their building blocks: bit sets, heaps, heat and the resource profile."""
