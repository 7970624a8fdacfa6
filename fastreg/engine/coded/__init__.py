"""Passes over rows whose categorical and sparse columns stay codes, at a cost that ignores the number of levels.

A tile has only the dense columns, and then a row for each block of coded columns, through which `pack` sees their
nulls. So the packing, the families and the dense products all serve as they are, for a narrower model. Each row also
has a short list of entries: the coded columns in which it is not 0, and its values there.

Coded columns are numbered by rank. The first `paired_columns` ranks may meet any other in a row. The rest are a
diagonal block, such as the levels of the largest categorical, of which a row has at most one.
"""
