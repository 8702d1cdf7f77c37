"""Tables to import. pyarrow splits them into cells; the code here is for what the cells mean."""
