"""Cutting jobs into segments, and splitting them between sites."""
