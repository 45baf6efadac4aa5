"""The parts of the page. Each module yields blocks, or none when it does not apply."""
