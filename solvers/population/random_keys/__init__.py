"""Random-key genomes: their decoder, and the genetic algorithm over them that is written with DEAP."""
