"""What the group rewards of TRL, verl and Tunix share.

An adapter gathers each prompt's rollouts from its trainer, with their log-probabilities, and lists
the trainer's settings that would change the objective. The rest is here.
"""
