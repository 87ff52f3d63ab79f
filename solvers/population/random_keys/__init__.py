"""The genetic algorithm over random-key genomes, which is written with DEAP. NSGA-II uses its operators too."""
