"""Reports: the summary of a data set, and the comparison of methods as a page and as tables."""
