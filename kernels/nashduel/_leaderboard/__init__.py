"""One model for a whole data set: its fit, its uncertainty, and the game that it implies."""
