"""The parts of the bundled tokenizers."""
