from minorant.params.errors import MinorantWarning as MinorantWarning
