"""The one pass: a source read as a design's rows, and a reduction run over them."""
