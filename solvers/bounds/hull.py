"""The lower convex hull of power against speed: the fewest watts with which a mix of clocks reaches a mean speed.

Bounds and proofs of lateness use it for the least energy that a job's work can take.
"""

import numpy as np

from pulseplan.models.arrays import Floats


def lower_hull(speed: Floats, watts: Floats) -> tuple[Floats, Floats]:
    """Return the step in speed and the slope of each edge of the lower convex hull of these points and the origin.

    The origin stands for not running. Edges are in order of rising speed, and a slope is in joules per second of work.
    """
    hull = [(0.0, 0.0)]
    for point in sorted(zip(speed.tolist(), watts.tolist(), strict=True)):
        (point_speed, _), (last_speed, _) = point, hull[-1]
        # Of several points with the same speed, the one with the fewest watts comes first, and the others are skipped.
        if point_speed > last_speed:
            while len(hull) > 1 and _slope(hull[-2], hull[-1]) >= _slope(hull[-1], point):
                hull.pop()
            hull.append(point)
    steps, rises_w = np.diff(hull, axis=0).T
    return steps, rises_w / steps


def lines_below(speed: Floats, watts: Floats) -> tuple[Floats, Floats]:
    """Return the intercepts and slopes of the lines along the lower hull. No watts may be negative.

    Over any period, `energy >= intercept * time + slope * work` for each line.
    """
    _, slopes = lower_hull(speed, watts)
    # Each line is raised until it touches a point. The `initial` 0 is the origin, which is a point too.
    return (watts - np.outer(slopes, speed)).min(axis=1, initial=0.0), slopes


def _slope(left: tuple[float, float], right: tuple[float, float]) -> float:
    (left_speed, left_w), (right_speed, right_w) = left, right
    return (right_w - left_w) / (right_speed - left_speed)
