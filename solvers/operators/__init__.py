"""The operators of the genetic algorithm and the ant colony. The same source runs on the CPU and the GPU."""
