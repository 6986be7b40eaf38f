"""Tables of rows, and the passes over them. Nothing else touches all the rows."""
