"""Operations on Arrow types, arrays and batches."""
