"""BERT: its forward pass, its tokenizer, and other people's checkpoints."""
