"""The time-indexed MILP with nodes, clocks, heat and levers, built in Pyomo and solved by HiGHS."""
