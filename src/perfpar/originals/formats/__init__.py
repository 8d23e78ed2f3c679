"""A model's weights, in whichever format they are stored. None of this needs torch but pickles."""
