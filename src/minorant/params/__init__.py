"""Parameter trees, their constraints, and the free vector that derives from them."""
