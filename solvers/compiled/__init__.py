"""The arrays that the numba kernels work on, and the conversions from campaigns and to and from schedules."""
