"""Which origins a model was trained on: shadow models, evidence and verdicts."""
