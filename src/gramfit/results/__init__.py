"""What the user gets: thin faces on a `FitRecord`, whose methods load features on first use."""
