"""What the Llama decoders share."""
