"""A request becomes a list: query, retrieve, score, diversify, slate. Also settings, arms and models."""
