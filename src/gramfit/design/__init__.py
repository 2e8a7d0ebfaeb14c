"""The recipe for a model: its terms, its levels and which rows count. It holds no data."""
