"""Fit a campaign's speed, power and thermal figures to measurements, for `pulseplan calibrate`.

`sweeps` and `curves` give an app's speed and watts, `thermal` and `fleet` the GPUs' thermal model, and `room` the
recirculation of a site.
"""
