"""The diversity and the fairness of the origins that were found."""
