"""What a campaign and a schedule are, and what a schedule does to the cluster.

`replay` computes that exactly, `simulation` runs a plan under random errors, and `control` corrects it as it runs.
Nothing here reads a campaign's files or searches for a plan.
"""
