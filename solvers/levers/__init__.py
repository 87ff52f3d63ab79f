"""Planning with levers.

Widths, variants and sites become modes, among which the heuristics choose. The other levers become *settings*. A
setting *lowers* the campaign to one that the heuristics can plan, and a search over the settings wraps around them.
"""
