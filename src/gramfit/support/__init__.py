"""Small tools that know nothing of regression: threads, files, tables and shared types."""
