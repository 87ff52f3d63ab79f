"""Read the `#SBATCH` and `#PBS` lines of users' batch scripts. Each line is honoured, or the job is refused."""
