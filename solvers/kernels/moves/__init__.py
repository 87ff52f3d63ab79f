"""Kernels that build or improve whole schedules: backfilling, the genome decoder and ruin-and-recreate search."""
