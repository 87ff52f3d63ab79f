"""The optional parts of a campaign, beyond nodes, starts and clocks."""
