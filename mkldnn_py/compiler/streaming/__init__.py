"""What it takes to call a network again and again, with some outputs carried over. See docs/decoders.md."""
