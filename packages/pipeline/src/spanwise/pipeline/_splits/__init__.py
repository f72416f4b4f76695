"""Assignment of rows to splits, consistent with the published dataset."""
