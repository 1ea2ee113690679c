"""Time pref_voting on random profiles, and print the result as JSON.

It needs an older NumPy, so `simulation.py` runs this file in an environment of its own.
"""

import json
import sys
import time

from pref_voting.generate_profiles import generate_profile
from pref_voting.profiles import Profile

SECONDS = 2.0


def winner(profile):
    found = profile.condorcet_winner()
    return -1 if found is None else int(found)


def best_time(responses, labellers, count):
    """Seconds to draw a profile and find its winner, in the fastest of several rounds."""
    times, deadline = [], time.perf_counter() + SECONDS
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for profile in generate_profile(responses, labellers, num_profiles=count):
            winner(profile)
        times.append((time.perf_counter() - start) / count)
    return min(times)


if __name__ == "__main__":
    answers = []
    for profiles in json.load(sys.stdin):
        labellers, responses = len(profiles[0]), len(profiles[0][0])
        winners = [winner(Profile(rankings)) for rankings in profiles]
        answers.append(
            {"winners": winners, "time": best_time(responses, labellers, 2000 // responses)}
        )
    json.dump(answers, sys.stdout)
