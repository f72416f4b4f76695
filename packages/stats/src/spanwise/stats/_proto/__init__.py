"""Operations on a statistics proto: views, file I/O, merging and conversion to Arrow."""
