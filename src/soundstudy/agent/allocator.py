"""Keeps the C allocator from deciding how fast the front end is."""


def keep_freed_memory() -> None:
    """glibc returns freed arrays to the system until it has seen a larger block freed.

    Each window would fault its temporaries in afresh, at up to twice the cost of the work itself,
    unless a large model file happened to be read first. This block is never touched.
    """
    bytes(30 << 20)
