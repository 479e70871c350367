"""One converter per dataset, from its raw layout to prepared data."""
