"""The population searches: the genetic algorithms and the ant colony, on any device, and NSGA-II."""
