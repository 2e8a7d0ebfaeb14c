"""Results for people to read: tables, the summary, the worked derivation and pictures."""
