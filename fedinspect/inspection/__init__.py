"""What a model was trained on: membership of origins, diversity and fairness."""
