"""Every kind of input, behind the one protocol in `protocol.py`. `opening.py` picks the kind."""
