"""One table for all prompts: ratings with intervals, the Nash lottery, and the model's fit."""
