"""From folders of runs to a leaderboard: `search`, `entries`, `comparison`, `output`."""
