"""Detection of a trace's format, and the readers for all formats but Slurm's."""
