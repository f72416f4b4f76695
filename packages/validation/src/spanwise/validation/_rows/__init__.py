"""Operations that read rows: exact counts, quarantine, uniqueness and skew."""
