"""The toy task of the trainers' checks: two prompts, a few answers, and judges of them."""

import math

from nashduel_service.integrations import Scorer

# They differ in length, so that padding and any normalising by length would show.
PROMPTS = ["drink ?", "what to drink ?"]
ANSWERS = ["tea", "black coffee"]
REFERENCE = 0.3
"""The share of tea before any alignment."""
END = "<end>"
WORDS = [END, *sorted({word for text in PROMPTS + ANSWERS for word in text.split()})]

SPLIT, TAU = 0.6, 0.1


def share(odds):
    return odds / (1 + odds)


# With two responses, tea's lead in win rate over coffee is P − ½ against any opponent.
NASH = share(REFERENCE / (1 - REFERENCE) * math.exp((SPLIT - 0.5) / TAU))


def reward_model(scores, **options):
    """It gives any other text a low score."""

    def score(completions):
        texts = (text if isinstance(text, str) else text[0]["content"] for text in completions)
        return [scores.get(text.strip(), -10.0) for text in texts]

    return Scorer(score, **options)


SIXTY_FORTY = reward_model({"tea": math.log(SPLIT), "black coffee": math.log(1 - SPLIT)})
