Overview = object


def overview_of(plan): ...
