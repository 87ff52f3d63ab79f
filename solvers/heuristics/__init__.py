"""The Python drivers of the compiled searches: local search, packing and replanning."""
