"""The time-indexed MILP with nodes, clocks and heat, built in Pyomo and solved by HiGHS."""
