"""One self-contained page of HTML for an analysis or a leaderboard."""
