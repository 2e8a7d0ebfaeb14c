"""Fits and moments as JSON files, in the format that docs/saved-files.md describes.

A file is only data. Reading checks its checksum, and then every shape and name that compiled code
or a formula will rely on.
"""
