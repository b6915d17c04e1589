"""Decoding of label files. A decoded label is a class index, starting at `BACKGROUND`, or `IGNORE`."""

BACKGROUND = 0
IGNORE = 255  # an unlabeled pixel
