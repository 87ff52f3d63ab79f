"""The devices on which the genetic algorithm and the ant colony run: the CPU's cores, or a GPU."""
