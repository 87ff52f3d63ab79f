"""The input data of the MILPs: site models, pools of nodes, each job's modes, and assignments."""
