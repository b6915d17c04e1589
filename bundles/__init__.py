"""The MONAI bundles, and one overlay for each method."""
